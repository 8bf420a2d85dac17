/* Finds what a policy says in vain: an error where that could mislead, and else a warning. */
#include "common/document/build.h"
#include "common/policy/shadow.h"

static void review_rule(struct document *doc, const Rule *rule, size_t index)
{
	const char *why = rule_is_void(rule);

	if (why) {
		document_warn(doc, "%s: %s never matches: %s", rule->origin, rule->text, why);
		return;
	}
	const Rule *earlier = policy_rule_shadow(doc->compiled, index);
	if (!earlier)
		return;
	if (rule->stage == RULE__STAGE__LISTED && !rule->allow && earlier->allow &&
	    earlier->stage == RULE__STAGE__ORDERED && !earlier->overrides &&
	    rule->direction == RULE__DIRECTION__EGRESS)
		document_fail(doc,
			      "%s: %s would not be denied, since %s (%s) comes first; put a deny "
			      "rule ahead of that one instead",
			      rule->origin, rule->text, earlier->text, earlier->origin);
	else
		document_warn(doc, "%s: %s never matches: %s (%s) comes first", rule->origin,
			      rule->text, earlier->text, earlier->origin);
}

/* Whether no origin of these names would have its certificate checked. */
static bool is_unverified(const TlsSettings *tls, const HostPattern *names)
{
	bool verified = tls->verify_upstream;

	for (size_t i = 0; names && i < tls->n_scoped_verify; i++) {
		const ScopedVerify *scope = tls->scoped_verify[i];
		bool covers = host_pattern_covers(scope->pattern, names);

		if (scope->verify && (covers || host_pattern_covers(names, scope->pattern)))
			return false;
		verified = verified && !covers;
	}
	return !verified;
}

static const char *why_never_injected(const struct document *doc, const RequestRule *rule)
{
	const TlsSettings *tls = policy_settings(doc->compiled)->tls;
	Target host;
	const HostPattern *names = request_rule_target(rule, &host) ? host.name : NULL;

	if (!rule->allow)
		return "the rule denies; remove inject, or allow";
	if (!rule->https)
		return "headers are set over HTTPS only; change the scheme";
	if (names && policy_bypasses_names(doc->compiled, names))
		return "its host is in tls.bypass; take it out of there";
	if (is_unverified(tls, names))
		return "its origin is not verified; name the origin's CA in tls.upstream_ca_cert";
	return NULL;
}

static const char *why_never_matched(const RequestRule *rule)
{
	Target host;

	if (!rule->http && !rule->https)
		return "plain HTTP has no SNI";
	if (rule->sni && !request_rule_target(rule, &host))
		return "Host must equal the SNI";
	if (*rule->path != '/' && (*rule->path || rule->exact_path))
		return "a path starts with a slash";
	if (strchr(rule->path, '?'))
		return "the query is not part of the path";
	return NULL;
}

static void review_request_rule(struct document *doc, const RequestRule *rule, size_t index)
{
	const char *never_injected = rule->n_inject ? why_never_injected(doc, rule) : NULL;
	const char *never_matched = why_never_matched(rule);

	if (never_injected || (rule->n_inject && never_matched))
		document_fail(doc, "%s: inject could never be applied: %s", rule->origin,
			      never_injected ? never_injected : never_matched);
	if (never_matched) {
		document_warn(doc, "%s: \"%s\" never matches: %s", rule->origin, rule->name,
			      never_matched);
		return;
	}
	const RequestRule *earlier = policy_request_rule_shadow(doc->compiled, index);
	if (earlier)
		document_warn(doc, "%s: \"%s\" never matches: \"%s\" (%s) comes first",
			      rule->origin, rule->name, earlier->name, earlier->origin);
	else if (strchr(rule->path, '*'))
		document_warn(doc, "%s: in a path, '*' is a wildcard only at the end",
			      rule->origin);
}

static const char *why_never_inserted(const struct document *doc, const Secret *secret,
				      const HostPattern *host)
{
	const Policy *policy = policy_settings(doc->compiled);

	if (!secret->headers && !secret->basic_auth && !secret->query_params && !secret->body)
		return "every scope is off; turn one on under injection";
	if (!secret->require_tls_identity)
		return NULL;
	if (policy_bypasses_names(doc->compiled, host))
		return "the host is in tls.bypass; take it out of there";
	if (is_unverified(policy->tls, host))
		return "the origin is not verified; name its CA in tls.upstream_ca_cert";
	if (!policy->tls->n_intercepted_ports && !policy->n_request_rules)
		return "nothing is decrypted; add a port to tls.intercepted_ports";
	return NULL;
}

static void review_secret(struct document *doc, const Secret *secret)
{
	if (!secret->n_hosts)
		document_fail(doc, "%s: %s has no host; add one to allowed_hosts", secret->origin,
			      secret->variable);
	for (size_t i = 0; i < secret->n_hosts; i++) {
		const HostPattern *host = secret->hosts[i];
		const char *why = why_never_inserted(doc, secret, host);

		if (why)
			document_fail(doc, "%s: %s could never be sent to %s: %s", secret->origin,
				      secret->variable, *host->name ? host->name : "any host", why);
		if (policy_refuses_names(doc->compiled, host))
			document_warn(
				doc,
				"%s: the policy refuses %s, and a secret opens nothing; add the "
				"rule allow@%s%s",
				secret->origin, host->name,
				host->kind == HOST_PATTERN__KIND__EXACT ? "" : "*.", host->name);
	}
}

void review_policy(struct document *doc)
{
	const Policy *policy = policy_settings(doc->compiled);
	bool names_hosts = false;

	if (!document_bool(doc, "enabled", true))
		return;
	for (size_t i = 0; i < policy->n_rules; i++)
		if (policy->rules[i]->stage != RULE__STAGE__DEFAULT)
			review_rule(doc, policy->rules[i], i);
	for (size_t i = 0; i < policy->n_request_rules; i++) {
		review_request_rule(doc, policy->request_rules[i], i);
		names_hosts |= policy->request_rules[i]->sni || policy->request_rules[i]->host;
	}
	if (policy->n_request_rules && !names_hosts)
		(policy->request_rules[0]->n_inject ? document_fail : document_warn)(
			doc, "%s never matches: no request rule names a host; add match.host",
			policy->request_rules[0]->origin);
	for (size_t i = 0; i < policy->n_secrets; i++)
		review_secret(doc, policy->secrets[i]);
}
