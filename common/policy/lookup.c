/* Verdicts on lookups and on their answers. */
#include "common/policy/ruleset.h"

struct lookup {
	const struct policy_site *site;
	const struct hostname *name;
	bool alias;
	bool picked; /* the guest chose a resolver, and no rule has a say about the name */
	struct destination server;
	uint32_t server_slot;
};

/* What one ruleset makes of it. */
struct finding {
	struct decision decision;
	bool may_forward;
};

static bool ruleset_mentions(const struct ruleset *rules, const struct hostname *name)
{
	struct nodes nodes;

	nodes_of_name(rules, reader_of(name->text, name->len), &nodes);
	return nodes.count;
}

bool policy_mentions(const struct policy *policy, const struct hostname *name)
{
	return ruleset_mentions(policy->own, name) ||
	       (policy->floor && ruleset_mentions(policy->floor, name));
}

/* The gateway's addresses, in the families on offer. */
static size_t gateways_of(const struct policy_site *site, struct addr out[2])
{
	size_t count = addr_from_wire(site->interface->gateway4, &out[0]) == 0;

	return count + (addr_from_wire(site->interface->gateway6, &out[count]) == 0);
}

static struct match match_alias(const struct ruleset *rules, const struct lookup *lookup)
{
	struct match match = NO_MATCH;
	struct addr gateways[2];

	for (size_t i = 0, count = gateways_of(lookup->site, gateways); i < count; i++) {
		struct destination to = group_classify(lookup->site, &gateways[i]);

		match = match_address(rules, &to, SLOT_WHOLE);
		match_add(&match, match_name(rules, lookup->name, SLOT_WHOLE));
		if (match.allow < match.deny)
			break;
	}
	return match;
}

static struct decision decide(const struct ruleset *rules, const struct lookup *lookup,
			      struct match match)
{
	bool by_default = ruleset_is_default(rules, match.deny);
	struct decision decision;

	if (match.allow < match.deny)
		return ruleset_decision(rules, match.allow, VERDICT_ALLOW, "allowed");
	if (by_default && rules->policy->learn && !rules->is_floor && !lookup->alias) {
		decision = ruleset_decision(rules, match.deny, VERDICT_ALLOW, "learn mode");
		decision.learned = true;
		return decision;
	}
	if (match.admit != NO_RANK && match.deny >= rules->n_ordered) {
		decision = ruleset_decision(rules, match.admit, VERDICT_ALLOW,
					    "answered with a stand-in address");
		decision.no_dial = true;
		return decision;
	}
	return ruleset_decision(rules, match.deny, VERDICT_DENY,
				by_default ? "no rule allows the name" : "a rule denies the name");
}

static struct finding judge_side(const struct ruleset *rules, const struct lookup *lookup)
{
	if (lookup->alias)
		return (struct finding){ decide(rules, lookup, match_alias(rules, lookup)), false };

	struct match match = match_name(rules, lookup->name, SLOT_WHOLE);
	match_add(&match, match_node(&rules->lookups, SLOT_WHOLE));
	struct finding finding = { decide(rules, lookup, match), false };
	if (lookup->picked) {
		struct match server = match_address(rules, &lookup->server, lookup->server_slot);

		finding.may_forward =
			server.allow < server.deny && MIN(server.allow, match.allow) < match.deny;
	}
	return finding;
}

static struct lookup lookup_of(const struct policy *policy, const struct policy_site *site,
			       const struct hostname *name, const struct addr *server,
			       Protocol protocol)
{
	struct lookup lookup = { .site = site, .name = name, .alias = name_is_alias(name) };

	if (server) {
		lookup.server = group_classify(site, server);
		lookup.server_slot = (protocol == PROTOCOL__UDP ? SLOT_UDP : SLOT_TCP) + DNS_PORT;
		lookup.picked = !lookup.server.gateway && lookup.server.group < GROUP_UNROUTED &&
				!policy_mentions(policy, name);
	}
	return lookup;
}

struct lookup_decision policy_judge_lookup(const struct policy *policy,
					   const struct policy_site *site,
					   const struct hostname *name, const struct addr *server,
					   Protocol protocol)
{
	struct lookup lookup = lookup_of(policy, site, name, server, protocol);
	struct finding own = judge_side(policy->own, &lookup);
	struct finding floor = policy->floor ? judge_side(policy->floor, &lookup) : own;
	struct lookup_decision out = { .decision = own.decision };

	if (own.may_forward && floor.may_forward) {
		rank_t rank = match_address(policy->own, &lookup.server, lookup.server_slot).allow;

		out.decision = ruleset_decision(policy->own, rank, VERDICT_ALLOW,
						"sent to the resolver that the guest picked");
		out.route = LOOKUP_FORWARD;
		return out;
	}
	if (floor.decision.verdict == VERDICT_DENY ||
	    (floor.decision.no_dial && own.decision.verdict != VERDICT_DENY))
		out.decision = floor.decision;
	if (out.decision.no_dial) {
		out.route = LOOKUP_FIXED;
		out.fixed[out.n_fixed++] = stand_in4;
		out.fixed[out.n_fixed++] = stand_in6;
	} else if (lookup.alias && out.decision.verdict == VERDICT_ALLOW) {
		out.route = LOOKUP_FIXED;
		out.n_fixed = gateways_of(site, out.fixed);
	}
	return out;
}

struct decision policy_judge_answer(const struct policy *policy, const struct policy_site *site,
				    const struct hostname *name, const struct addr *addr)
{
	struct destination to = group_classify(site, addr);
	struct decision decision = { .verdict = VERDICT_DENY,
				     .rule = "rebind_protection",
				     .origin = "dns",
				     .reason = "the answer is not a public address" };

	if (policy->floor && !answer_is_admitted(policy->floor, &to, name)) {
		decision.origin = "floor";
		decision.obstacle = OBSTACLE_FIXED;
	} else if (answer_is_admitted(policy->own, &to, name)) {
		decision.verdict = VERDICT_ALLOW;
		decision.reason = "allowed";
	} else if (to.group == GROUP_PRIVATE) {
		decision.reason = "the answer is private, and dns.allow_private lacks the name";
	}
	return decision;
}
