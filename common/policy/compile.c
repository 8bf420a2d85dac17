/* Builds a ruleset from a Policy. */
#include <errno.h>
#include <stdlib.h>

#include "common/policy/ruleset.h"

/* Where a rule goes: the nodes of its target, with its effect and rank. */
struct placement {
	struct node *nodes[3];
	size_t count;
	enum effect effect;
	rank_t rank;
};

static struct node *node_for(struct ruleset *rules, struct table *table, struct reader key)
{
	struct node *node = TABLE_FIND(table, key.data, key.len, struct node, link);

	if (!node) {
		node = arena_alloc(&rules->arena, sizeof(*node));
		node->older = rules->newest;
		rules->newest = node;
		table_add(table, &node->link, arena_copy(&rules->arena, key), key.len);
	}
	return node;
}

static struct placement place_pattern(struct ruleset *rules, const HostPattern *pattern)
{
	struct placement at = { 0 };

	if (pattern->kind == HOST_PATTERN__KIND__ANY) {
		at.nodes[at.count++] = &rules->every_name;
		return at;
	}
	struct reader name = reader_of_text(pattern->name);
	char dotted[1 + HOSTNAME_MAX] = ".";
	memcpy(dotted + 1, name.data, name.len);
	if (pattern->kind != HOST_PATTERN__KIND__CHILDREN)
		at.nodes[at.count++] = node_for(rules, &rules->names, name);
	if (pattern->kind != HOST_PATTERN__KIND__EXACT)
		at.nodes[at.count++] =
			node_for(rules, &rules->names, reader_of(dotted, 1 + name.len));
	return at;
}

static struct node *node_for_cidr(struct ruleset *rules, const Target *target)
{
	struct prefix prefix = { .bits = target->bits };

	addr_from_wire(target->address, &prefix.addr);
	prefix.addr = addr_masked(&prefix.addr, prefix.bits);
	__auto_type lengths = &rules->lengths[addr_is_ipv4(&prefix.addr)];
	if (!memchr(lengths->bits, prefix.bits, lengths->count))
		lengths->bits[lengths->count++] = prefix.bits;
	return node_for(rules, &rules->prefixes, reader_of(&prefix, sizeof(prefix)));
}

static struct placement place_target(struct ruleset *rules, const Target *target)
{
	struct placement at = { .count = 1 };

	if (target->kind == TARGET__KIND__NAME)
		return place_pattern(rules, target->name);
	if (target->kind == TARGET__KIND__CIDR)
		at.nodes[0] = node_for_cidr(rules, target);
	else if (target->kind == TARGET__KIND__GROUP)
		at.nodes[0] = &rules->groups[target->group];
	else if (target->kind == TARGET__KIND__ANYWHERE)
		at.nodes[0] = &rules->anywhere;
	else
		at.count = 0;
	return at;
}

static void add_slots(uint32_t first, uint32_t last, void *arg)
{
	const struct placement *at = arg;

	for (size_t i = 0; i < at->count; i++)
		spans_add(&at->nodes[i]->spans, at->effect + first, at->effect + last, at->rank);
}

static void add_slot(struct placement *at, enum effect effect, uint32_t slot)
{
	at->effect = effect;
	add_slots(slot, slot, at);
}

static bool has_protocol(const Rule *rule, Rule__Protocols protocol)
{
	return !rule->protocols || (rule->protocols & protocol);
}

static void port_slots(const Rule *rule, Rule__Protocols protocol, enum slot base,
		       void (*visit)(uint32_t first, uint32_t last, void *arg), void *arg)
{
	if (!has_protocol(rule, protocol))
		return;
	if (!rule->n_ports)
		visit(base, base + UINT16_MAX, arg);
	for (size_t i = 0; i < rule->n_ports; i += 2)
		visit(base + rule->ports[i], base + rule->ports[i + 1], arg);
}

void rule_slots(const Rule *rule, void (*visit)(uint32_t first, uint32_t last, void *arg),
		void *arg)
{
	if (rule->direction != RULE__DIRECTION__INGRESS) {
		port_slots(rule, RULE__PROTOCOLS__TCP, SLOT_TCP, visit, arg);
		port_slots(rule, RULE__PROTOCOLS__UDP, SLOT_UDP, visit, arg);
		if (!rule->n_ports && has_protocol(rule, RULE__PROTOCOLS__ICMPV4))
			visit(SLOT_ICMPV4, SLOT_ICMPV4, arg);
		if (!rule->n_ports && has_protocol(rule, RULE__PROTOCOLS__ICMPV6))
			visit(SLOT_ICMPV6, SLOT_ICMPV6, arg);
	}
	if (rule->direction != RULE__DIRECTION__EGRESS) {
		port_slots(rule, RULE__PROTOCOLS__TCP, SLOT_INGRESS_TCP, visit, arg);
		port_slots(rule, RULE__PROTOCOLS__UDP, SLOT_INGRESS_UDP, visit, arg);
	}
}

static bool decides_every_lookup(const Rule *rule)
{
	const Target *target = rule->target;

	if (target->kind == TARGET__KIND__GROUP)
		return rule->allow && target->group == TARGET__GROUP__PUBLIC;
	return target->kind == TARGET__KIND__ANYWHERE || target->kind == TARGET__KIND__LOOKUPS;
}

static void add_rule(struct ruleset *rules, const Rule *rule, rank_t rank)
{
	struct placement at = place_target(rules, rule->target);

	at.effect = rule->allow ? EFFECT_ALLOW : EFFECT_DENY;
	at.rank = rank;
	if (rule->target->kind == TARGET__KIND__NAME && !rule->allow)
		at.nodes[at.count++] = &rules->some_name;
	rule_slots(rule, add_slots, &at);

	bool narrowed = rule->protocols || rule->n_ports;
	if (rule->direction == RULE__DIRECTION__INGRESS || (narrowed && !rule->allow))
		return;
	if (decides_every_lookup(rule))
		at.nodes[at.count++] = &rules->lookups;
	add_slots(SLOT_WHOLE, SLOT_WHOLE, &at);
}

const HostPattern *request_rule_names(const RequestRule *rule)
{
	const Target *target = rule->host;
	const HostPattern *host =
		target && target->kind == TARGET__KIND__NAME ? target->name : NULL;

	if (!host || !rule->sni)
		return host ? host : rule->sni;
	if (host_pattern_covers(rule->sni, host))
		return host;
	return host_pattern_covers(host, rule->sni) ? rule->sni : NULL;
}

bool request_rule_serves(const RequestRule *rule, bool tls, uint16_t port)
{
	if (!(tls ? rule->https : rule->http))
		return false;
	if (rule->port)
		return port == rule->port;
	return port == (tls ? HTTPS_PORT : HTTP_PORT) || (!rule->sni && !rule->host);
}

static void add_paths(struct ruleset *rules, const RequestRule *rule, const struct placement *at)
{
	struct reader written = reader_of_text(rule->path);
	struct reader decoded = path_decode(written, arena_alloc(&rules->arena, written.len));
	bool same = decoded.len == written.len;

	for (size_t i = 0; i < at->count; i++) {
		struct paths *paths = &at->nodes[i]->requests;

		paths_add(paths, (struct path_entry){ written, at->rank, true, same, NULL });
		if (!same)
			paths_add(paths,
				  (struct path_entry){ decoded, at->rank, false, true, NULL });
	}
}

/* Puts a host under request rules. If the rule can match there, it also lets flows reach it. */
static void add_ruled_host(struct ruleset *rules, const RequestRule *rule, struct placement at,
			   rank_t rank, bool can_match)
{
	enum effect opens = can_match && rule->allow ? EFFECT_ALLOW : EFFECT_ADMIT;

	at.rank = rank;
	if (can_match)
		add_paths(rules, rule, &at);
	add_slot(&at, opens, SLOT_WHOLE);
	for (int tls = 0; tls <= 1; tls++) {
		uint16_t port = rule->port ? rule->port : tls ? HTTPS_PORT : HTTP_PORT;

		if (!request_rule_serves(rule, tls, port))
			continue;
		add_slot(&at, opens, SLOT_TCP + port);
		add_slot(&at, EFFECT_RULE, SLOT_TCP + port);
		add_slot(&at, EFFECT_RULE, SLOT_UDP + port);
		if (rule->n_inject && tls)
			add_slot(&at, EFFECT_INJECT, SLOT_TCP + port);
	}
}

static void add_ruled_name(struct ruleset *rules, const RequestRule *rule,
			   const HostPattern *pattern, rank_t rank, bool can_match)
{
	add_ruled_host(rules, rule, place_pattern(rules, pattern), rank, can_match);
	add_ruled_host(rules, rule, (struct placement){ { &rules->some_name }, .count = 1 }, rank,
		       false);
}

static void add_request_rule(struct ruleset *rules, const RequestRule *rule, rank_t rank)
{
	const HostPattern *names = request_rule_names(rule);

	if (rule->host && rule->host->kind == TARGET__KIND__CIDR) {
		add_ruled_host(rules, rule, place_target(rules, rule->host), rank, true);
		if (names)
			add_ruled_name(rules, rule, names, rank, false);
	} else if (names) {
		add_ruled_name(rules, rule, names, rank, true);
	} else if (rule->host && rule->sni) {
		add_ruled_name(rules, rule, rule->host->name, rank, false);
		add_ruled_name(rules, rule, rule->sni, rank, false);
	} else {
		struct placement at = { { &rules->hostless }, .count = 1, .rank = rank };

		add_paths(rules, rule, &at);
		if (rule->n_inject)
			add_slot(&at, EFFECT_INJECT, SLOT_WHOLE);
	}
}

static void add_marks(struct ruleset *rules, HostPattern *const *patterns, size_t count,
		      enum effect mark)
{
	for (size_t i = 0; i < count; i++) {
		struct placement at = place_pattern(rules, patterns[i]);

		add_slot(&at, mark, 0);
	}
}

static void add_settings(struct ruleset *rules, const Policy *policy)
{
	const TlsSettings *tls = policy->tls;

	add_marks(rules, tls->bypass, tls->n_bypass, MARK_BYPASS);
	add_marks(rules, policy->dns->allow_private, policy->dns->n_allow_private,
		  MARK_MAY_BE_PRIVATE);
	for (size_t i = 0; i < policy->n_secrets; i++) {
		const Secret *secret = policy->secrets[i];

		add_marks(rules, secret->hosts, secret->n_hosts, MARK_SECRET);
		if (!secret->require_tls_identity)
			add_marks(rules, secret->hosts, secret->n_hosts, MARK_PLAIN_SECRET);
	}
	for (size_t i = 0; i < tls->n_intercepted_ports && (tls->enabled || policy->n_secrets); i++)
		spans_add(&rules->intercepted_ports, tls->intercepted_ports[i],
			  tls->intercepted_ports[i], 0);
	spans_flatten(&rules->intercepted_ports);
}

static void each_node(struct ruleset *rules, void (*visit)(struct node *node))
{
	struct node *single[] = { &rules->anywhere, &rules->lookups, &rules->every_name,
				  &rules->some_name, &rules->hostless };

	for (size_t i = 0; i < COUNT(single); i++)
		visit(single[i]);
	for (size_t i = 0; i < COUNT(rules->groups); i++)
		visit(&rules->groups[i]);
	for (struct node *node = rules->newest; node; node = node->older)
		visit(node);
}

static void node_finish(struct node *node)
{
	spans_flatten(&node->spans);
	paths_sort(&node->requests);
}

static void node_empty(struct node *node)
{
	spans_free(&node->spans);
	free(node->requests.items);
}

static void ruleset_free(struct ruleset *rules)
{
	if (!rules)
		return;
	each_node(rules, node_empty);
	table_clear(&rules->names);
	table_clear(&rules->prefixes);
	spans_free(&rules->intercepted_ports);
	arena_free(&rules->arena);
	free(rules);
}

/* NULL if `packed` is not a valid Policy. */
static struct ruleset *ruleset_new(struct reader packed)
{
	struct ruleset *rules = NEW(struct ruleset);
	Policy *policy =
		arena_unpack(&rules->arena, &policy__descriptor, packed, POLICY_UNPACKED_MAX);

	if (!policy || !policy_is_valid(policy)) {
		ruleset_free(rules);
		return NULL;
	}
	rules->policy = policy;
	while (rules->n_ordered < policy->n_rules &&
	       policy->rules[rules->n_ordered]->stage == RULE__STAGE__ORDERED)
		rules->n_ordered++;
	for (rank_t rank = 0; rank < policy->n_rules + policy->n_request_rules; rank++) {
		const Rule *rule = ruleset_rule(rules, rank);

		if (rule)
			add_rule(rules, rule, rank);
		else
			add_request_rule(rules, ruleset_request_rule(rules, rank), rank);
	}
	add_settings(rules, policy);
	each_node(rules, node_finish);
	return rules;
}

int policy_compile(struct reader packed, struct reader floor, struct policy **out)
{
	AUTO(policy_free) struct policy *policy = NEW(struct policy);

	policy->own = ruleset_new(packed);
	if (!policy->own)
		return -EBADMSG;
	if (floor.len) {
		policy->floor = ruleset_new(floor);
		if (!policy->floor)
			return -EBADMSG;
		policy->floor->is_floor = true;
	}
	*out = MOVE(policy);
	return 0;
}

void policy_free(struct policy *policy)
{
	if (!policy)
		return;
	ruleset_free(policy->own);
	ruleset_free(policy->floor);
	free(policy);
}

const Policy *policy_settings(const struct policy *policy)
{
	return policy->own->policy;
}
