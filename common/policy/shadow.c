/* Asks the index, so each rule costs what a decision does. It finds most such rules, not all. */
#include "common/policy/shadow.h"

#include <stdio.h>

#include "common/policy/ruleset.h"

struct search {
	const struct ruleset *rules;
	const Rule *rule;
	struct nodes nodes;
	rank_t rank;
	rank_t found; /* the earliest rule that hides a part */
	bool missed;  /* some part is not hidden */
};

static struct addr address_of(const Target *target)
{
	struct addr addr = { 0 };

	addr_from_wire(target->address, &addr);
	return addr;
}

bool target_covers(const Target *outer, const Target *inner)
{
	if (outer->kind != inner->kind)
		return false;
	if (outer->kind == TARGET__KIND__NAME)
		return host_pattern_covers(outer->name, inner->name);
	struct addr prefix = address_of(outer), addr = address_of(inner);
	return outer->bits <= inner->bits && addr_is_ipv4(&prefix) == addr_is_ipv4(&addr) &&
	       addr_in_prefix(&addr, &prefix, outer->bits);
}

/* The nodes of every pattern that covers this one, and perhaps of a few that do not. */
static void nodes_of_pattern(const struct ruleset *rules, const HostPattern *pattern,
			     struct nodes *out)
{
	char key[HOSTNAME_MAX + 2];

	snprintf(key, sizeof(key), "%s%s", pattern->kind == HOST_PATTERN__KIND__EXACT ? "" : ".",
		 pattern->kind == HOST_PATTERN__KIND__ANY ? "" : pattern->name);
	nodes_of_name(rules, reader_of_text(key), out);
}

static void nodes_of_target(const struct ruleset *rules, const Target *target, struct nodes *out)
{
	struct addr addr = address_of(target);

	out->count = 0;
	if (target->kind == TARGET__KIND__NAME)
		nodes_of_pattern(rules, target->name, out);
	else if (target->kind == TARGET__KIND__CIDR)
		nodes_of_address(rules, &addr, target->bits, out);
}

static enum group group_of(const Target *target)
{
	struct addr addr = address_of(target);

	if (target->kind == TARGET__KIND__CIDR)
		return group_of_range(&addr, target->bits);
	return target->kind == TARGET__KIND__GROUP ? (enum group)target->group : GROUP_COUNT;
}

static bool target_hides(const Rule *earlier, const Rule *rule)
{
	const Target *outer = earlier->target, *inner = rule->target;
	enum group group = group_of(inner);

	if (outer->kind == TARGET__KIND__ANYWHERE)
		return !earlier->allow || group != GROUP_META;
	if (outer->kind == TARGET__KIND__GROUP && inner->kind == TARGET__KIND__NAME)
		return earlier->allow && !rule->allow;
	if (outer->kind == TARGET__KIND__GROUP)
		return true;
	if (earlier->allow && outer->kind == TARGET__KIND__CIDR && outer->bits < ADDR_BITS &&
	    (group == GROUP_META || group == GROUP_LOOPBACK))
		return false;
	return target_covers(outer, inner);
}

static void search_slots(uint32_t first, uint32_t last, void *arg)
{
	struct search *search = arg;
	rank_t found = NO_RANK;

	for (size_t i = 0; i < 2 * search->nodes.count && !search->missed; i++) {
		const struct spans *spans = &search->nodes.items[i / 2]->spans;
		uint32_t effect = i % 2 ? EFFECT_DENY : EFFECT_ALLOW;
		const struct span *span = spans_span(spans, effect + first);

		if (!span || span->last < effect + last || span->rank >= MIN(found, search->rank))
			continue;
		const Rule *earlier = ruleset_rule(search->rules, span->rank);
		if (earlier && target_hides(earlier, search->rule))
			found = span->rank;
	}
	search->missed |= found == NO_RANK;
	search->found = MIN(search->found, found);
}

const Rule *policy_rule_shadow(const struct policy *policy, size_t index)
{
	const struct ruleset *rules = policy->own;
	const Rule *rule = rules->policy->rules[index];
	const Target *target = rule->target;
	enum group group = target->kind == TARGET__KIND__NAME ? GROUP_PUBLIC : group_of(target);
	struct search search = { .rules = rules, .rule = rule, .found = NO_RANK };

	search.rank = index < rules->n_ordered ? index : index + rules->policy->n_request_rules;
	if (target->kind == TARGET__KIND__LOOKUPS) {
		struct match match = match_node(&rules->lookups, SLOT_WHOLE);
		rank_t first = MIN(match.allow, match.deny);

		return first < search.rank ? ruleset_rule(rules, first) : NULL;
	}
	nodes_of_target(rules, target, &search.nodes);
	search.nodes.items[search.nodes.count++] = &rules->anywhere;
	if (group < GROUP_COUNT)
		search.nodes.items[search.nodes.count++] = &rules->groups[group];
	rule_slots(rule, search_slots, &search);
	return search.missed ? NULL : ruleset_rule(rules, search.found);
}

static void count_slots(UNUSED uint32_t first, UNUSED uint32_t last, void *arg)
{
	++*(size_t *)arg;
}

const char *rule_is_void(const Rule *rule)
{
	const Target *target = rule->target;
	struct addr addr = address_of(target);
	struct destination to = group_classify(NULL, &addr);
	size_t n_slots = 0;

	rule_slots(rule, count_slots, &n_slots);
	if (!n_slots)
		return "ICMP has no ports";
	if (rule->direction == RULE__DIRECTION__INGRESS &&
	    (target->kind == TARGET__KIND__NAME || target->kind == TARGET__KIND__LOOKUPS))
		return "an inbound peer has no name";
	if (target->kind == TARGET__KIND__LOOKUPS && !rule->allow &&
	    (rule->protocols || rule->n_ports))
		return "only a deny without a protocol or port refuses lookups";
	if (target->kind != TARGET__KIND__CIDR || !rule->allow)
		return NULL;
	if (!addr_equal(&to.addr, &addr))
		return "such addresses count as the IPv4 address inside them";
	if (group_of(target) == GROUP_UNROUTED)
		return "the addresses are never routed";
	if (group_of(target) == GROUP_LOOPBACK && target->bits < ADDR_BITS &&
	    rule->direction == RULE__DIRECTION__EGRESS)
		return "loopback opens only to its group or an exact address";
	return NULL;
}

bool request_rule_target(const RequestRule *rule, Target *out)
{
	if (rule->host && rule->host->kind == TARGET__KIND__CIDR) {
		*out = *rule->host;
		return true;
	}
	target__init(out);
	out->kind = TARGET__KIND__NAME;
	out->name = (HostPattern *)request_rule_names(rule);
	return out->name;
}

static bool serves_all(const RequestRule *earlier, const RequestRule *rule, bool tls)
{
	if (!(tls ? rule->https : rule->http))
		return true;
	if (!rule->port && !rule->sni && !rule->host)
		return !earlier->port && (tls ? earlier->https : earlier->http);
	return request_rule_serves(earlier, tls,
				   rule->port ? rule->port
				   : tls      ? HTTPS_PORT
					      : HTTP_PORT);
}

/* The earlier rule's path is known to begin the other's. */
static bool request_rule_hides(const RequestRule *earlier, const RequestRule *rule)
{
	Target outer, inner;

	if (!serves_all(earlier, rule, false) || !serves_all(earlier, rule, true) ||
	    (earlier->n_methods && !rule->n_methods))
		return false;
	for (size_t i = 0; i < rule->n_methods; i++)
		if (!request_rule_has_method(earlier, reader_of_text(rule->methods[i])))
			return false;
	if (earlier->exact_path && (!rule->exact_path || strcmp(earlier->path, rule->path) != 0))
		return false;
	if (earlier->sni && !(rule->sni && host_pattern_covers(earlier->sni, rule->sni)))
		return false;
	return !request_rule_target(earlier, &outer) ||
	       (request_rule_target(rule, &inner) && target_covers(&outer, &inner));
}

const RequestRule *policy_request_rule_shadow(const struct policy *policy, size_t index)
{
	const struct ruleset *rules = policy->own;
	const RequestRule *rule = rules->policy->request_rules[index];
	struct nodes nodes = { .count = 0 };
	Target target;

	if (request_rule_target(rule, &target))
		nodes_of_target(rules, &target, &nodes);
	nodes.items[nodes.count++] = &rules->hostless;
	for (size_t i = 0; i < nodes.count; i++) {
		const struct path_entry *at =
			paths_find(&nodes.items[i]->requests, reader_of_text(rule->path));

		for (; at; at = at->parent)
			if (at->written && at->rank < rules->n_ordered + index &&
			    request_rule_hides(ruleset_request_rule(rules, at->rank), rule))
				return ruleset_request_rule(rules, at->rank);
	}
	return NULL;
}

/* Hardly a rule names port 0, so what holds there holds for the ports that none names. */
static struct match match_internet(const struct ruleset *rules)
{
	struct match match = match_node(&rules->anywhere, SLOT_TCP);

	match_add(&match, match_node(&rules->groups[GROUP_PUBLIC], SLOT_TCP));
	return match;
}

bool policy_is_open(const struct policy *policy)
{
	struct match match = match_internet(policy->own);

	return match.allow < match.deny;
}

bool policy_opens_by_rule(const struct policy *policy)
{
	return !ruleset_is_default(policy->own, match_internet(policy->own).allow);
}

bool policy_refuses_names(const struct policy *policy, const HostPattern *names)
{
	const struct ruleset *rules = policy->own;
	struct match match = match_node(&rules->lookups, SLOT_WHOLE);
	struct hostname name;

	if (names->kind != HOST_PATTERN__KIND__EXACT || rules->policy->learn ||
	    hostname_from_wire(names->name, &name) || name_is_alias(&name))
		return false;
	match_add(&match, match_name(rules, &name, SLOT_WHOLE));
	return match.allow >= match.deny;
}

bool policy_bypasses_names(const struct policy *policy, const HostPattern *names)
{
	struct nodes nodes;

	nodes_of_pattern(policy->own, names, &nodes);
	return nodes_find(&nodes, MARK_BYPASS) != NO_RANK;
}
