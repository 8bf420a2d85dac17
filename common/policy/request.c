/* Verdicts on HTTP requests. Distrusts every part of one, and allocates nothing. */
#include <strings.h>

#include "common/policy/ruleset.h"

/* One request before one ruleset. */
struct hearing {
	const struct ruleset *rules;
	const struct request_question *request;
	struct nodes names, addresses;
};

static AuditLevel higher_audit(AuditLevel a, AuditLevel b)
{
	return a == AUDIT_LEVEL__FULL || b == AUDIT_LEVEL__NONE ? a : b;
}

AuditLevel policy_least_audit(const struct policy *policy)
{
	return policy->floor ? policy->floor->policy->least_audit : AUDIT_LEVEL__NONE;
}

static void find_host(struct hearing *hearing, const struct hostname *name, const struct addr *addr)
{
	const struct ruleset *rules = hearing->rules;

	nodes_of_name(rules, has_name(name) ? reader_of(name->text, name->len) : reader_of("", 0),
		      &hearing->names);
	hearing->addresses.count = 0;
	if (rules->policy->n_request_rules && rules->prefixes.count) {
		struct destination to = group_classify(NULL, addr);

		nodes_of_address(rules, &to.addr, ADDR_BITS, &hearing->addresses);
	}
}

static rank_t host_find(const struct hearing *hearing, enum effect effect, uint16_t port)
{
	rank_t by_name = nodes_find(&hearing->names, effect + SLOT_TCP + port);
	rank_t by_address = nodes_find(&hearing->addresses, effect + SLOT_TCP + port);

	return MIN(by_name, by_address);
}

bool request_rule_has_method(const RequestRule *rule, struct reader method)
{
	for (size_t i = 0; i < rule->n_methods; i++)
		if (strlen(rule->methods[i]) == method.len &&
		    strncasecmp(rule->methods[i], (const char *)method.data, method.len) == 0)
			return true;
	return !rule->n_methods;
}

static rank_t first_in_node(const struct hearing *hearing, const struct node *node,
			    struct reader path, bool decoded, rank_t first)
{
	const struct request_question *request = hearing->request;

	for (const struct path_entry *at = paths_find(&node->requests, path); at; at = at->parent) {
		if (at->rank >= first || !(decoded ? at->decoded : at->written))
			continue;
		const RequestRule *rule = ruleset_request_rule(hearing->rules, at->rank);
		if ((!rule->exact_path || at->path.len == path.len) &&
		    request_rule_serves(rule, request->tls, request->to.port) &&
		    request_rule_has_method(rule, request->method) &&
		    (!rule->sni || host_pattern_matches(rule->sni, request->sni)))
			first = at->rank;
	}
	return first;
}

static rank_t first_rule(const struct hearing *hearing, struct reader path, bool decoded)
{
	rank_t first = first_in_node(hearing, &hearing->rules->hostless, path, decoded, NO_RANK);

	for (size_t i = 0; i < hearing->names.count; i++)
		first = first_in_node(hearing, hearing->names.items[i], path, decoded, first);
	for (size_t i = 0; i < hearing->addresses.count; i++)
		first = first_in_node(hearing, hearing->addresses.items[i], path, decoded, first);
	return first;
}

static struct request_decision refusal(const char *code, const char *reason)
{
	return (struct request_decision){ .decision = { .verdict = VERDICT_FORBID,
							.obstacle = OBSTACLE_FIXED,
							.rule = code,
							.origin = "built in",
							.reason = reason },
					  .code = code };
}

static struct request_decision decided_by(const struct hearing *hearing, rank_t rank)
{
	const struct ruleset *rules = hearing->rules;
	const RequestRule *rule = ruleset_request_rule(rules, rank);
	struct request_decision out = { .code = "" };

	if (!rule) {
		out.decision =
			ruleset_decision(rules, rank, VERDICT_FORBID, "no request rule matches");
		out.decision.origin = rules->is_floor ? "floor: rules" : "rules";
		out.code = "no_rule_matches";
		return out;
	}
	out.audit = rule->audit;
	if (!rule->allow) {
		out.decision =
			ruleset_decision(rules, rank, VERDICT_FORBID, "a request rule denies it");
		out.code = "denied_by_rule";
		return out;
	}
	out.decision = ruleset_decision(rules, rank, VERDICT_INSPECT, "a request rule allows it");
	out.by_rule = true;
	out.inject = rule->inject;
	out.n_inject = hearing->request->tls ? rule->n_inject : 0;
	return out;
}

static bool inject_alike(const struct request_decision *a, const struct request_decision *b)
{
	for (size_t i = 0; a->n_inject == b->n_inject && i < a->n_inject; i++)
		if (strcmp(a->inject[i]->secret, b->inject[i]->secret) != 0)
			return false;
	return a->n_inject == b->n_inject;
}

/* We cannot know how the origin reads a path, so each way must be allowed. */
static struct request_decision judge_readings(const struct hearing *hearing, struct reader path)
{
	uint8_t scratch[PATH_LEN_MAX];
	struct request_decision out = decided_by(hearing, first_rule(hearing, path, false));

	if (out.decision.verdict == VERDICT_FORBID || reader_equals(path, "*"))
		return out;
	for (unsigned possible = path_quirks(path, scratch), quirks = 0; quirks <= possible;
	     quirks++) {
		if (quirks & ~possible)
			continue;
		struct reader read = path_normalise(path, quirks, scratch);
		struct request_decision other =
			decided_by(hearing, first_rule(hearing, read, true));
		if (other.decision.verdict == VERDICT_FORBID) {
			other.decision.reason = "the path is not allowed once it is normalised";
			other.decision.obstacle = OBSTACLE_FIXED;
			return other;
		}
		if (!inject_alike(&out, &other))
			return refusal("ambiguous_path",
				       "the path gets other headers once it is normalised");
		out.audit = higher_audit(out.audit, other.audit);
	}
	return out;
}

struct reader request_path(const struct request_question *request)
{
	struct reader target = request->target;
	const uint8_t *query = target.len ? memchr(target.data, '?', target.len) : NULL;

	return query ? reader_of(target.data, query - target.data) : target;
}

/* False if no request rule of these names the host and port. */
static bool judge_side(const struct ruleset *rules, const struct request_question *request,
		       const struct hostname *name, struct request_decision *out)
{
	struct reader path = request_path(request);
	struct hearing hearing;

	if (!rules || !rules->policy->n_request_rules)
		return false;
	hearing.rules = rules;
	hearing.request = request;
	find_host(&hearing, name, &request->to.addr);
	if (host_find(&hearing, EFFECT_RULE, request->to.port) == NO_RANK)
		return false;
	if (path.len && path.len <= PATH_LEN_MAX && (*path.data == '/' || reader_equals(path, "*")))
		*out = judge_readings(&hearing, path);
	else
		*out = refusal("bad_path", "the request's target is not a path");
	return true;
}

/* Why the request is not for the host that the flow was allowed to, or NULL. */
static const char *host_mismatch(const struct request_question *request, struct hostname *name)
{
	struct addr addr = request->to.addr;

	if (authority_parse(request->authority, name, &addr))
		return "Host is neither a name nor an address";
	if (has_name(request->sni))
		return hostname_equal(name, request->sni) ? NULL : "Host is not the SNI";
	if (has_name(name))
		return request->pinned ? NULL : "Host was not resolved to this address";
	return addr_equal(&addr, &request->to.addr) ? NULL : "Host is not the destination address";
}

static struct request_decision judge(const struct policy *policy,
				     const struct request_question *request)
{
	struct request_decision own = { .code = "" }, floor;
	struct hostname name;

	if (request->method.len == strlen("CONNECT") &&
	    strncasecmp((const char *)request->method.data, "CONNECT", request->method.len) == 0)
		return refusal("connect_refused", "CONNECT is not allowed");
	const char *mismatch = host_mismatch(request, &name);
	if (mismatch)
		return refusal("host_mismatch", mismatch);

	if (!judge_side(policy->own, request, &name, &own))
		own.decision = ruleset_decision(policy->own, NO_RANK, VERDICT_INSPECT,
						"no request rule names the host");
	if (judge_side(policy->floor, request, &name, &floor)) {
		if (floor.decision.verdict == VERDICT_FORBID)
			return floor;
		own.audit = higher_audit(own.audit, floor.audit);
	}
	if (own.decision.verdict != VERDICT_FORBID && policy_is_stand_in(&request->to.addr))
		return refusal("host_not_allowed", "no request rule allows this host");
	return own;
}

struct request_decision policy_judge_request(const struct policy *policy,
					     const struct request_question *request)
{
	struct request_decision out = judge(policy, request);

	out.audit = higher_audit(out.audit, policy_least_audit(policy));
	return out;
}

bool policy_needs_secretd(const struct policy *policy, const struct hostname *name,
			  const struct endpoint *to, bool tls)
{
	struct hearing hearing;

	hearing.rules = policy->own;
	find_host(&hearing, name, &to->addr);
	if (nodes_find(&hearing.names, tls ? MARK_SECRET : MARK_PLAIN_SECRET) != NO_RANK)
		return true;
	bool injects_everywhere = policy->own->hostless.spans.count;
	return tls && host_find(&hearing, injects_everywhere ? EFFECT_RULE : EFFECT_INJECT,
				to->port) != NO_RANK;
}
