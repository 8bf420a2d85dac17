/* For whoever checks a policy: which rules an earlier one keeps from ever deciding. */
#pragma once

#include "common/policy/policy.h"

/* Each takes an index into the policy's own list, and returns the earlier rule or NULL. */
const Rule *policy_rule_shadow(const struct policy *policy, size_t index);
const RequestRule *policy_request_rule_shadow(const struct policy *policy, size_t index);

/* Why the rule can match nothing wherever it stands, or NULL. */
const char *rule_is_void(const Rule *rule);

/* The one host that a request rule can match; false if it names none, or two that differ. */
bool request_rule_target(const RequestRule *rule, Target *out);

/* For names and CIDRs: whether `outer` holds all of `inner`. */
bool target_covers(const Target *outer, const Target *inner);

/* Whether the policy leaves the public internet open to what no rule names. */
bool policy_is_open(const struct policy *policy);
/* If so, whether a rule says that, and not only the default. */
bool policy_opens_by_rule(const struct policy *policy);

/* Whether lookups of all these names are refused, or all are in tls.bypass. */
bool policy_refuses_names(const struct policy *policy, const HostPattern *names);
bool policy_bypasses_names(const struct policy *policy, const HostPattern *names);
