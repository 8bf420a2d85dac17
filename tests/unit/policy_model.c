#include "tests/unit/policy_model.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/unit/policy_fixture.h"

enum answer {
	SILENT,
	YES,
	NO,
};

static bool is(const char *a, const char *b)
{
	return a && b && strcmp(a, b) == 0;
}

static bool is_cidr(const char *target)
{
	return target && (isdigit(*target) || *target == '[');
}

static bool is_name(const char *target)
{
	return target && !is_cidr(target) && strpbrk(target, ".*");
}

static bool name_matches(const char *pattern, const char *name, bool apex)
{
	if (!is_name(pattern) || !name)
		return false;
	if (*pattern != '*')
		return is(pattern, name);
	for (const char *rest = name; *rest; rest++)
		if (is(rest, pattern + 1))
			return true;
	return is(pattern, "*") || (apex && is(name, pattern + 2));
}

static bool cidr_holds(const char *cidr, const char *address)
{
	char text[INET6_ADDRSTRLEN];
	const char *start = cidr + (*cidr == '['), *slash = strchr(cidr, '/');
	bool ipv4 = *cidr != '[';

	snprintf(text, sizeof(text), "%.*s", (int)strcspn(start, "/]"), start);
	struct addr prefix = fixture_addr(text), addr = fixture_addr(address);
	long bits = slash ? strtol(slash + 1, NULL, 10) + (ipv4 ? 96 : 0) : 128;
	return ipv4 == addr_is_ipv4(&addr) && addr_in_prefix(&addr, &prefix, bits);
}

static bool is_gateway(const struct model_address *to)
{
	return is(to->text, GATEWAY4) || is(to->text, GATEWAY6);
}

static bool holds_address(const char *target, const struct model_address *to)
{
	return is_cidr(target) && cidr_holds(target, to->inside ? to->inside : to->text);
}

static bool address_matches(const struct model *model, const char *target, bool opening,
			    const struct model_address *to)
{
	bool meta = is(to->group, "meta");
	bool guarded = meta || is(to->group, "host") || is(to->group, "loopback");

	if (is(target, "any"))
		return !(opening && meta);
	if (!is_cidr(target))
		return is(target, to->group);
	if (opening && ((guarded && strchr(target, '/')) || (model->is_floor && is_gateway(to))))
		return false;
	return holds_address(target, to);
}

static bool egress_rule_is_whole(const struct model_rule *rule)
{
	return !is(rule->direction, "ingress") &&
	       (rule->allow || (is(rule->protocol, "any") && !rule->low));
}

static bool is_closed_by_list(const struct model *model)
{
	for (size_t i = 0; i < model->n_deny_out; i++)
		if (is(model->deny_out[i], "0.0.0.0/0"))
			return true;
	return false;
}

static bool is_open(const struct model *model, const char *egress)
{
	return !is_closed_by_list(model) && is(model->egress, egress);
}

/* Whether a request rule can match at all, as far as its names go. */
static bool names_agree(const struct model_request_rule *rule)
{
	const char *sni = rule->sni, *host = rule->host;

	return !sni || !is_name(host) || is(sni, host) || name_matches(sni, host, false) ||
	       name_matches(host, sni, false);
}

bool model_answer(const struct model *model, const char *name, const struct model_address *to)
{
	if (is(to->group, "public") || model->unprotected ||
	    (is(to->group, "private") && name_matches(model->may_be_private, name, true)))
		return true;
	for (const struct model_rule *r = model->rules; r < model->rules + model->n_rules; r++)
		if (egress_rule_is_whole(r) && address_matches(model, r->target, r->allow, to) &&
		    (model->is_floor || !r->allow || !is(r->target, "any")))
			return r->allow;
	for (size_t i = 0; i < model->n_requests; i++)
		if (model->requests[i].allow &&
		    address_matches(model, model->requests[i].host, true, to))
			return true;
	for (size_t i = 0; i < model->n_allow_out; i++)
		if (address_matches(model, model->allow_out[i], true, to))
			return true;
	for (size_t i = 0; i < model->n_deny_out; i++)
		if (address_matches(model, model->deny_out[i], false, to))
			return false;
	return model->is_floor && is_open(model, "allow") && !is(to->group, "meta");
}

static bool is_pinned(const struct model_flow *flow, const char *name)
{
	for (size_t i = 0; i < flow->n_pins; i++)
		if (is(flow->pins[i], name))
			return true;
	return false;
}

static bool pin_opens(const struct model *model, const struct model_flow *flow, const char *name)
{
	const struct model_address *to = flow->to;

	return is_pinned(flow, name) && (is(to->group, "public") || is(to->group, "private")) &&
	       model_answer(model, name, to);
}

/* The name on the wire, or else every pin. */
static size_t names_judged(const struct model_flow *flow, const char *const **names)
{
	*names = flow->name ? &flow->name : flow->pins;
	return flow->ingress ? 0 : flow->name ? 1 : flow->n_pins;
}

static bool target_matches(const struct model *model, const char *target, bool allow, bool apex,
			   const struct model_flow *flow)
{
	const char *const *names;

	for (size_t i = 0, count = names_judged(flow, &names); i < count; i++)
		if (name_matches(target, names[i], apex) &&
		    (!allow || pin_opens(model, flow, names[i])))
			return true;
	return address_matches(model, target, allow && !flow->ingress, flow->to);
}

static bool covers(const struct model_rule *r, const struct model_flow *flow)
{
	bool icmp = is(flow->protocol, "icmp");
	struct addr addr = fixture_addr(flow->to->text);
	const char *protocol = !icmp ? flow->protocol : addr_is_ipv4(&addr) ? "icmpv4" : "icmpv6";

	return !is(r->direction, flow->ingress ? "egress" : "ingress") &&
	       (is(r->protocol, "any") || is(r->protocol, protocol)) &&
	       (!r->low || (!icmp && r->low <= flow->port && flow->port <= r->high));
}

static enum answer ask_ordered(const struct model *model, const struct model_flow *flow)
{
	for (const struct model_rule *r = model->rules; r < model->rules + model->n_rules; r++)
		if (covers(r, flow) && target_matches(model, r->target, r->allow, true, flow))
			return r->allow ? YES : NO;
	return SILENT;
}

/* Whether the flow's name is its own, whatever else is pinned to the address. */
static bool stands_alone(const struct model *model, const struct model_flow *flow)
{
	bool chosen = name_matches(model->bypass, flow->name, true);

	for (const struct model_rule *r = model->rules; r < model->rules + model->n_rules; r++)
		chosen |= r->allow && covers(r, flow) && name_matches(r->target, flow->name, true);
	for (size_t i = 0; i < model->n_allow_out; i++)
		chosen |= name_matches(model->allow_out[i], flow->name, false);
	return chosen && is_pinned(flow, flow->name);
}

static bool serves(const struct model_request_rule *rule, bool tls, unsigned port)
{
	if (is(rule->scheme, tls ? "http" : "https") || (rule->sni && !tls))
		return false;
	if (rule->port)
		return rule->port == port;
	return (!rule->sni && !rule->host) || port == (tls ? 443 : 80);
}

static bool has_port(const struct model_request_rule *rule, unsigned port)
{
	return serves(rule, true, port) || serves(rule, false, port);
}

static bool names_host(const struct model_request_rule *rule, const char *name)
{
	bool sni = name_matches(rule->sni, name, false),
	     host = name_matches(rule->host, name, false);

	return rule->sni && is_name(rule->host) && names_agree(rule) ? sni && host : sni || host;
}

static bool is_ruled(const struct model *model, const char *name, const struct model_address *to,
		     unsigned port)
{
	for (size_t i = 0; i < model->n_requests; i++) {
		const struct model_request_rule *rule = &model->requests[i];

		if (has_port(rule, port) &&
		    (name ? names_host(rule, name) : holds_address(rule->host, to)))
			return true;
	}
	return false;
}

static bool opens_name(const struct model_request_rule *rule)
{
	return rule->allow && names_agree(rule) && !is_cidr(rule->host);
}

/* YES if a request rule opens the flow, NO if one only admits it for a 403. */
static enum answer ask_request_hosts(const struct model *model, const struct model_flow *flow)
{
	enum answer answer = SILENT;
	const char *const *names;

	for (size_t i = 0; i < model->n_requests && is(flow->protocol, "tcp"); i++) {
		const struct model_request_rule *rule = &model->requests[i];
		bool by_address = address_matches(model, rule->host, true, flow->to),
		     by_name = false;

		for (size_t j = 0, count = names_judged(flow, &names); j < count; j++)
			by_name |= names_host(rule, names[j]) && pin_opens(model, flow, names[j]);
		if (!has_port(rule, flow->port) || !(by_address || by_name))
			continue;
		if (by_address ? rule->allow : opens_name(rule))
			return YES;
		answer = NO;
	}
	return answer;
}

static enum answer ask_lists_and_default(const struct model *model, const struct model_flow *flow)
{
	for (size_t i = 0; i < model->n_allow_out; i++)
		if (target_matches(model, model->allow_out[i], true, false, flow))
			return YES;
	for (size_t i = 0; i < model->n_deny_out; i++)
		if (!is(model->deny_out[i], "0.0.0.0/0") &&
		    target_matches(model, model->deny_out[i], false, false, flow))
			return NO;
	if (is_open(model, "allow"))
		return is(flow->to->group, "meta") ? SILENT : YES;
	return is_open(model, "public") && is(flow->to->group, "public") ? YES : SILENT;
}

static bool is_decrypted(const struct model *model, const struct model_flow *flow)
{
	const char *const *names;
	size_t count = names_judged(flow, &names), bypassed = 0;

	for (size_t i = 0; i < count; i++)
		bypassed += name_matches(model->bypass, names[i], true);
	return model->intercept && flow->port == 443 && (!count || bypassed < count);
}

static enum outcome once_allowed(const struct model *model, const struct model_flow *flow)
{
	if (is(flow->protocol, "udp"))
		return is_decrypted(model, flow) ? OUTCOME_DENY : OUTCOME_ALLOW;
	return flow->wire == WIRE__TLS && is_decrypted(model, flow) ? OUTCOME_INSPECT
								    : OUTCOME_ALLOW;
}

enum outcome model_flow(const struct model *model, const struct model_flow *flow)
{
	enum answer answer = ask_ordered(model, flow), hosts = ask_request_hosts(model, flow);
	bool by_address = is_ruled(model, NULL, flow->to, flow->port);
	bool ruled =
		by_address || (flow->name && is_ruled(model, flow->name, flow->to, flow->port));

	if (answer == NO || is(flow->to->group, "never"))
		return OUTCOME_DENY;
	if (flow->ingress)
		return answer == YES || model->ingress ? OUTCOME_ALLOW : OUTCOME_DENY;
	for (size_t i = 0; i < flow->n_pins && !stands_alone(model, flow); i++)
		ruled |= is_ruled(model, flow->pins[i], flow->to, flow->port);
	ruled &= !is(flow->protocol, "icmp");
	if (ruled && flow->wire != WIRE__TLS && flow->wire != WIRE__HTTP)
		return OUTCOME_DENY;
	if (answer == SILENT)
		answer = hosts == YES ? YES : ask_lists_and_default(model, flow);
	if (answer != YES && hosts == NO)
		return OUTCOME_ONLY_403;
	if (answer == NO || (answer == SILENT && !(model->learn && is(flow->to->group, "public"))))
		return OUTCOME_DENY;
	if (ruled)
		return flow->name || by_address ? OUTCOME_INSPECT : OUTCOME_ONLY_403;
	return once_allowed(model, flow);
}

enum outcome model_lookup(const struct model *model, const char *name)
{
	enum outcome refused = OUTCOME_DENY;

	for (const struct model_rule *r = model->rules; r < model->rules + model->n_rules; r++)
		if (egress_rule_is_whole(r) &&
		    (name_matches(r->target, name, true) || is(r->target, "dns") ||
		     is(r->target, "any") || (r->allow && is(r->target, "public"))))
			return r->allow ? OUTCOME_ALLOW : OUTCOME_DENY;
	for (size_t i = 0; i < model->n_requests; i++) {
		if (!names_host(&model->requests[i], name))
			continue;
		if (opens_name(&model->requests[i]))
			return OUTCOME_ALLOW;
		refused = OUTCOME_ONLY_403;
	}
	for (size_t i = 0; i < model->n_allow_out; i++)
		if (name_matches(model->allow_out[i], name, false))
			return OUTCOME_ALLOW;
	for (size_t i = 0; i < model->n_deny_out; i++)
		if (name_matches(model->deny_out[i], name, false))
			return refused;
	return is_open(model, "allow") || is_open(model, "public") || model->learn ? OUTCOME_ALLOW
										   : refused;
}

static bool path_matches(const char *pattern, const char *path)
{
	size_t fixed = pattern ? strcspn(pattern, "*") : 0;

	return !pattern || is(pattern, path) || (pattern[fixed] && !strncmp(pattern, path, fixed));
}

static bool path_is_allowed(const struct model *model, const struct model_flow *flow,
			    const char *method, const char *path)
{
	for (size_t i = 0; i < model->n_requests; i++) {
		const struct model_request_rule *rule = &model->requests[i];

		if (serves(rule, flow->wire == WIRE__TLS, flow->port) &&
		    (!rule->sni || name_matches(rule->sni, flow->name, false)) &&
		    (!rule->host || name_matches(rule->host, flow->name, false) ||
		     holds_address(rule->host, flow->to)) &&
		    (!rule->method || is(rule->method, method)) && path_matches(rule->path, path))
			return rule->allow;
	}
	return false;
}

bool model_request(const struct model *model, const struct model_flow *flow, const char *method,
		   const struct model_path *path)
{
	if (flow->wire == WIRE__HTTP && flow->name && !is_pinned(flow, flow->name))
		return false;
	if (!is_ruled(model, NULL, flow->to, flow->port) &&
	    !is_ruled(model, flow->name, flow->to, flow->port))
		return true;
	return path_is_allowed(model, flow, method, path->written) &&
	       path_is_allowed(model, flow, method, path->normalised);
}
