/* Finds the first rules of one ruleset for a name or an address. */
#include "common/policy/ruleset.h"

const RequestRule *ruleset_request_rule(const struct ruleset *rules, rank_t rank)
{
	const Policy *policy = rules->policy;

	if (rank < rules->n_ordered || rank - rules->n_ordered >= policy->n_request_rules)
		return NULL;
	return policy->request_rules[rank - rules->n_ordered];
}

const Rule *ruleset_rule(const struct ruleset *rules, rank_t rank)
{
	const Policy *policy = rules->policy;

	if (rank == NO_RANK || ruleset_request_rule(rules, rank))
		return NULL;
	return policy->rules[rank < rules->n_ordered ? rank : rank - policy->n_request_rules];
}

bool ruleset_is_default(const struct ruleset *rules, rank_t rank)
{
	const Rule *rule = ruleset_rule(rules, rank);

	return rank == NO_RANK || (rule && rule->stage == RULE__STAGE__DEFAULT);
}

struct decision ruleset_decision(const struct ruleset *rules, rank_t rank, enum verdict verdict,
				 const char *reason)
{
	const Rule *rule = ruleset_rule(rules, rank);
	const RequestRule *request = ruleset_request_rule(rules, rank);
	struct decision decision = { .verdict = verdict,
				     .obstacle = rules->is_floor ? OBSTACLE_FIXED : OBSTACLE_RULE,
				     .rule = "default",
				     .origin = rules->is_floor ? "floor" : "built in",
				     .reason = reason };

	if (rule) {
		decision.rule = rule->text;
		decision.origin = rule->origin;
	} else if (request) {
		decision.rule = request->name;
		decision.origin = request->origin;
	}
	return decision;
}

static void add_found(struct nodes *out, const struct table *table, const void *key, size_t len)
{
	const struct node *node = TABLE_FIND(table, key, len, struct node, link);

	if (node)
		out->items[out->count++] = node;
}

void nodes_of_name(const struct ruleset *rules, struct reader name, struct nodes *out)
{
	out->count = 0;
	if (!name.len)
		return;
	if (rules->every_name.spans.count)
		out->items[out->count++] = &rules->every_name;
	for (const uint8_t *end = name.data + name.len, *at = name.data; at;
	     at = memchr(at + 1, '.', end - at - 1))
		add_found(out, &rules->names, at, end - at);
}

void nodes_of_address(const struct ruleset *rules, const struct addr *addr, unsigned bits,
		      struct nodes *out)
{
	__auto_type lengths = &rules->lengths[addr_is_ipv4(addr)];

	out->count = 0;
	for (size_t i = 0; i < lengths->count; i++) {
		struct prefix prefix = { addr_masked(addr, lengths->bits[i]), lengths->bits[i] };

		if (prefix.bits <= bits)
			add_found(out, &rules->prefixes, &prefix, sizeof(prefix));
	}
}

rank_t nodes_find(const struct nodes *nodes, uint32_t key)
{
	rank_t least = NO_RANK;

	for (size_t i = 0; i < nodes->count; i++) {
		rank_t rank = spans_find(&nodes->items[i]->spans, key);

		least = MIN(least, rank);
	}
	return least;
}

void match_add(struct match *match, struct match other)
{
	match->allow = MIN(match->allow, other.allow);
	match->deny = MIN(match->deny, other.deny);
	match->admit = MIN(match->admit, other.admit);
	match->ruled = MIN(match->ruled, other.ruled);
}

struct match match_node(const struct node *node, uint32_t slot)
{
	return (struct match){ spans_find(&node->spans, EFFECT_ALLOW + slot),
			       spans_find(&node->spans, EFFECT_DENY + slot),
			       spans_find(&node->spans, EFFECT_ADMIT + slot),
			       spans_find(&node->spans, EFFECT_RULE + slot) };
}

static void add_node(struct match *match, const struct node *node, uint32_t slot, bool opens)
{
	struct match found = match_node(node, slot);

	if (!opens)
		found.allow = found.admit = NO_RANK;
	match_add(match, found);
}

bool name_is_alias(const struct hostname *name)
{
	return strcmp(name->text, "host.postern.internal") == 0 ||
	       strcmp(name->text, "host.microsandbox.internal") == 0;
}

struct match match_name(const struct ruleset *rules, const struct hostname *name, uint32_t slot)
{
	struct match match = NO_MATCH;
	struct nodes nodes;

	nodes_of_name(rules, reader_of(name->text, name->len), &nodes);
	/* Whoever writes "*" means the internet, not the host. */
	for (size_t i = 0; i < nodes.count; i++)
		add_node(&match, nodes.items[i], slot,
			 nodes.items[i] != &rules->every_name || !name_is_alias(name));
	return match;
}

bool name_is_marked(const struct ruleset *rules, const struct hostname *name, enum effect mark)
{
	struct nodes nodes;

	nodes_of_name(rules, reader_of(name->text, name->len), &nodes);
	return nodes_find(&nodes, mark) != NO_RANK;
}

static bool prefix_opens(const struct ruleset *rules, const struct node *node,
			 const struct destination *to)
{
	const struct prefix *prefix = node->link.key;

	/* A sandbox chooses its gateway, and could choose an address that the floor allows. */
	if (to->gateway && rules->is_floor)
		return false;
	return prefix->bits == ADDR_BITS ||
	       (to->group != GROUP_META && to->group != GROUP_HOST && to->group != GROUP_LOOPBACK);
}

static struct match match_cidrs_and_group(const struct ruleset *rules, const struct destination *to,
					  uint32_t slot)
{
	struct match match = match_node(&rules->groups[to->group], slot);
	struct nodes nodes;

	nodes_of_address(rules, &to->addr, ADDR_BITS, &nodes);
	for (size_t i = 0; i < nodes.count; i++)
		add_node(&match, nodes.items[i], slot,
			 slot >= SLOT_INGRESS_TCP || prefix_opens(rules, nodes.items[i], to));
	if (!addr_equal(&to->addr, &to->written)) {
		nodes_of_address(rules, &to->written, ADDR_BITS, &nodes);
		rank_t deny = nodes_find(&nodes, EFFECT_DENY + slot);
		match.deny = MIN(match.deny, deny);
	}
	return match;
}

struct match match_address(const struct ruleset *rules, const struct destination *to, uint32_t slot)
{
	struct match match = match_cidrs_and_group(rules, to, slot);

	add_node(&match, &rules->anywhere, slot,
		 slot >= SLOT_INGRESS_TCP || to->group != GROUP_META);
	return match;
}

bool answer_is_admitted(const struct ruleset *rules, const struct destination *to,
			const struct hostname *name)
{
	if (to->group == GROUP_PUBLIC || !rules->policy->dns->rebind_protection ||
	    (to->group == GROUP_PRIVATE && name_is_marked(rules, name, MARK_MAY_BE_PRIVATE)))
		return true;
	struct match match = match_cidrs_and_group(rules, to, SLOT_WHOLE);
	/* An open floor leaves the matter to the sandbox's own policy. */
	add_node(&match, &rules->anywhere, SLOT_WHOLE, rules->is_floor && to->group != GROUP_META);
	return match.allow < match.deny;
}

/* Asked afresh for each flow, since a pin may be older than the policy. */
static bool pin_opens(const struct ruleset *rules, const struct destination *to,
		      const struct hostname *name)
{
	if (to->gateway)
		return name_is_alias(name);
	return (to->group == GROUP_PUBLIC || to->group == GROUP_PRIVATE) &&
	       answer_is_admitted(rules, to, name);
}

struct match match_pin(const struct ruleset *rules, const struct destination *to,
		       const struct hostname *name, uint32_t slot)
{
	struct match match = match_name(rules, name, slot);

	if (MIN(match.allow, match.admit) != NO_RANK && !pin_opens(rules, to, name))
		match.allow = match.admit = NO_RANK;
	return match;
}
