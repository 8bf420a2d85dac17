/* Verdicts on flows. The name on the wire is the guest's claim; only a pin vouches for it. */
#include "common/policy/ruleset.h"

#define DNS_OVER_TLS_PORT 853
#define MDNS_PORT 5353
#define LLMNR_PORT 5355
#define NETBIOS_PORT 137

/* What the guest says that the flow is for. */
struct claim {
	enum {
		CLAIM_NOTHING,
		CLAIM_PINNED,
		CLAIM_UNPINNED,
	} kind;
	const struct hostname *name; /* may be NULL with CLAIM_UNPINNED: one that no rule names */
	Wire wire;
};

/* One ruleset's part in a hearing. */
struct side {
	const struct ruleset *rules;
	struct match address;
	struct match pins; /* once hearing.pins_matched */
};

/* What stays the same while one flow is tried under several claims. */
struct hearing {
	const struct flow_question *flow;
	struct destination to;
	uint32_t slot;
	struct side sides[2]; /* the sandbox's own, then the floor */
	size_t n_sides;
	bool pins_matched;
	bool is_open; /* what was looked up since it began must not end it */
};

static uint32_t slot_of(const struct flow_question *flow)
{
	bool udp = flow->protocol == PROTOCOL__UDP;

	if (flow->ingress)
		return (udp ? SLOT_INGRESS_UDP : SLOT_INGRESS_TCP) + flow->to.port;
	if (flow->protocol == PROTOCOL__ICMP)
		return addr_is_ipv4(&flow->to.addr) ? SLOT_ICMPV4 : SLOT_ICMPV6;
	return (udp ? SLOT_UDP : SLOT_TCP) + flow->to.port;
}

static struct hearing hearing_of(const struct policy *policy, const struct policy_site *site,
				 const struct flow_question *flow)
{
	struct hearing hearing = { .flow = flow,
				   .to = group_classify(site, &flow->to.addr),
				   .slot = slot_of(flow),
				   .sides = { { .rules = policy->own },
					      { .rules = policy->floor } },
				   .n_sides = policy->floor ? 2 : 1 };

	for (struct side *side = hearing.sides; side < hearing.sides + hearing.n_sides; side++) {
		side->address = match_address(side->rules, &hearing.to, hearing.slot);
		side->pins = NO_MATCH;
	}
	return hearing;
}

static void match_pins(struct hearing *hearing)
{
	const struct flow_question *flow = hearing->flow;

	if (hearing->pins_matched || flow->ingress)
		return;
	hearing->pins_matched = true;
	for (struct side *side = hearing->sides; side < hearing->sides + hearing->n_sides; side++)
		for (size_t i = 0; i < flow->n_pins; i++)
			match_add(&side->pins, match_pin(side->rules, &hearing->to, flow->pins[i],
							 hearing->slot));
}

/* A name that the policy never chose could front for a ruled host that shares its address. */
static bool could_front(const struct hearing *hearing, const struct side *side,
			const struct hostname *name)
{
	return !hearing->is_open && side->pins.ruled != NO_RANK &&
	       match_name(side->rules, name, hearing->slot).allow == NO_RANK &&
	       !name_is_marked(side->rules, name, MARK_BYPASS);
}

static struct match match_claim(const struct hearing *hearing, const struct side *side,
				const struct claim *claim)
{
	struct match match = side->address;

	if (claim->kind == CLAIM_NOTHING) {
		match_add(&match, side->pins);
	} else if (claim->kind == CLAIM_PINNED) {
		match_add(&match, match_pin(side->rules, &hearing->to, claim->name, hearing->slot));
		if (match.ruled == NO_RANK && could_front(hearing, side, claim->name))
			match.ruled = side->pins.ruled;
	} else {
		struct match named = claim->name
					     ? match_name(side->rules, claim->name, hearing->slot)
					     : NO_MATCH;

		/* An invented name must not hide a host that is under request rules. */
		named.ruled = MIN(named.ruled, side->pins.ruled);
		named.allow = named.admit = NO_RANK;
		match_add(&match, named);
	}
	return match;
}

static bool is_web(Wire wire)
{
	return wire == WIRE__TLS || wire == WIRE__HTTP;
}

static struct decision fixed_denial(const char *reason)
{
	return (struct decision){ .verdict = VERDICT_DENY,
				  .obstacle = OBSTACLE_FIXED,
				  .rule = "address",
				  .origin = "built in",
				  .reason = reason };
}

static struct decision only_for_refusal(const struct ruleset *rules, rank_t rank)
{
	struct decision decision =
		ruleset_decision(rules, rank, VERDICT_INSPECT, "no request rule allows this host");

	decision.no_dial = true;
	return decision;
}

static struct decision denial_by_rule(const struct hearing *hearing, const struct ruleset *rules,
				      rank_t rank)
{
	if (!ruleset_is_default(rules, rank))
		return ruleset_decision(rules, rank, VERDICT_DENY, "a rule denies it");
	if (!rules->policy->learn || rules->is_floor || hearing->flow->ingress ||
	    hearing->to.group != GROUP_PUBLIC)
		return ruleset_decision(rules, rank, VERDICT_DENY, "no rule allows it");
	struct decision decision = ruleset_decision(rules, rank, VERDICT_ALLOW, "learn mode");
	decision.learned = true;
	return decision;
}

static struct decision judge_side(const struct hearing *hearing, const struct side *side,
				  const struct claim *claim)
{
	const struct ruleset *rules = side->rules;
	struct match match = match_claim(hearing, side, claim);
	bool allowed = match.allow < match.deny;
	struct decision decision;

	if (!allowed && match.deny < rules->n_ordered)
		return denial_by_rule(hearing, rules, match.deny);
	if (match.ruled != NO_RANK && !is_web(claim->wire)) {
		decision = ruleset_decision(rules, match.ruled, VERDICT_DENY,
					    "only HTTP passes where request rules apply");
		decision.obstacle = OBSTACLE_FIXED;
		return decision;
	}
	if (!allowed && match.admit != NO_RANK)
		return only_for_refusal(rules, match.admit);
	decision = allowed ? ruleset_decision(rules, match.allow, VERDICT_ALLOW, "allowed")
			   : denial_by_rule(hearing, rules, match.deny);
	if (decision.verdict == VERDICT_DENY || match.ruled == NO_RANK)
		return decision;
	/* Asked for by address, a host would match none of the rules that know it by name. */
	if (claim->kind == CLAIM_NOTHING && side->address.ruled == NO_RANK)
		return only_for_refusal(rules, match.ruled);
	decision.verdict = VERDICT_INSPECT;
	decision.reason = "under request rules";
	return decision;
}

static struct decision judge_stand_in(const struct hearing *hearing, const struct claim *claim)
{
	bool acceptable = is_web(claim->wire) && claim->kind != CLAIM_UNPINNED;

	for (size_t i = 0; acceptable && i < hearing->n_sides; i++) {
		const struct side *side = &hearing->sides[i];
		rank_t ruled = match_claim(hearing, side, claim).ruled;

		if (ruled != NO_RANK)
			return only_for_refusal(side->rules, ruled);
	}
	return fixed_denial("a stand-in address leads nowhere");
}

static bool is_decrypted(const struct hearing *hearing, const struct claim *claim)
{
	const struct ruleset *rules = hearing->sides[0].rules;
	const struct flow_question *flow = hearing->flow;

	if (flow->ingress || spans_find(&rules->intercepted_ports, flow->to.port) == NO_RANK)
		return false;
	if (claim->kind != CLAIM_NOTHING)
		return !claim->name || !name_is_marked(rules, claim->name, MARK_BYPASS);
	for (size_t i = 0; i < flow->n_pins; i++)
		if (!name_is_marked(rules, flow->pins[i], MARK_BYPASS))
			return true;
	return !flow->n_pins;
}

static struct decision with_interception(const struct hearing *hearing, const struct claim *claim,
					 struct decision decision)
{
	bool quic = hearing->flow->protocol == PROTOCOL__UDP &&
		    hearing->sides[0].rules->policy->tls->block_quic_on_intercept;

	if (decision.verdict != VERDICT_ALLOW || (claim->wire != WIRE__TLS && !quic) ||
	    !is_decrypted(hearing, claim))
		return decision;
	if (quic)
		return (struct decision){ .verdict = VERDICT_DENY,
					  .obstacle = OBSTACLE_QUIC,
					  .rule = "block_quic_on_intercept",
					  .origin = "tls",
					  .reason = "TLS is decrypted here, so QUIC is refused" };
	decision.verdict = VERDICT_INSPECT;
	decision.reason = "decrypted";
	return decision;
}

static bool has_request_rules(const struct hearing *hearing)
{
	for (size_t i = 0; i < hearing->n_sides; i++)
		if (hearing->sides[i].rules->policy->n_request_rules)
			return true;
	return false;
}

static struct decision judge_claim(struct hearing *hearing, const struct claim *claim)
{
	if (claim->kind != CLAIM_PINNED || has_request_rules(hearing))
		match_pins(hearing);
	if (hearing->to.group == GROUP_UNROUTED)
		return fixed_denial("the address is never routed");
	if (hearing->to.group == GROUP_STAND_IN)
		return judge_stand_in(hearing, claim);

	struct decision decision = judge_side(hearing, &hearing->sides[0], claim);
	if (hearing->n_sides > 1) {
		struct decision floor = judge_side(hearing, &hearing->sides[1], claim);

		if (floor.verdict == VERDICT_DENY ||
		    (decision.verdict != VERDICT_DENY && floor.no_dial))
			return floor;
		if (decision.verdict == VERDICT_ALLOW && floor.verdict == VERDICT_INSPECT) {
			decision.verdict = floor.verdict;
			decision.reason = floor.reason;
		}
	}
	return with_interception(hearing, claim, decision);
}

/* For a flow that is allowed without a name: whether its first bytes could change that. */
static bool first_bytes_matter(const struct hearing *hearing)
{
	const struct ruleset *own = hearing->sides[0].rules;

	for (size_t i = 0; i < hearing->n_sides; i++) {
		const struct side *side = &hearing->sides[i];
		struct match names = match_node(&side->rules->some_name, hearing->slot);

		if (side->address.allow >= MIN(side->address.deny, names.deny) ||
		    names.ruled != NO_RANK)
			return true;
	}
	return own->policy->n_secrets ||
	       spans_find(&own->intercepted_ports, hearing->flow->to.port) != NO_RANK;
}

static bool may_dial(const struct decision *decision)
{
	return decision->verdict != VERDICT_DENY && !decision->no_dial;
}

static void try_claim(struct hearing *hearing, struct claim claim, struct decision *best)
{
	if (may_dial(best))
		return;
	struct decision decision = judge_claim(hearing, &claim);
	if (decision.verdict != VERDICT_DENY)
		*best = decision;
}

static struct decision judge_syn(struct hearing *hearing)
{
	const struct flow_question *flow = hearing->flow;
	struct decision best = judge_claim(hearing, &(struct claim){ .wire = WIRE__OPAQUE });

	if (best.verdict == VERDICT_ALLOW && !first_bytes_matter(hearing))
		return best;
	for (size_t i = 0; i < flow->n_pins; i++)
		try_claim(hearing, (struct claim){ CLAIM_PINNED, flow->pins[i], WIRE__TLS }, &best);
	try_claim(hearing, (struct claim){ CLAIM_UNPINNED, NULL, WIRE__TLS }, &best);
	try_claim(hearing, (struct claim){ CLAIM_NOTHING, NULL, WIRE__TLS }, &best);
	if (best.verdict != VERDICT_DENY)
		best.verdict = VERDICT_PEEK;
	return best;
}

static bool is_syn(const struct flow_question *flow)
{
	return !flow->ingress && flow->protocol == PROTOCOL__TCP && flow->wire == WIRE__UNSEEN;
}

bool flow_name_is_pinned(const struct flow_question *flow)
{
	for (size_t i = 0; has_name(flow->name) && i < flow->n_pins; i++)
		if (hostname_equal(flow->pins[i], flow->name))
			return true;
	return false;
}

static struct claim claim_of(const struct flow_question *flow)
{
	if (flow->ingress || flow->protocol != PROTOCOL__TCP || !is_web(flow->wire))
		return (struct claim){ CLAIM_NOTHING, NULL, WIRE__OPAQUE };
	if (!has_name(flow->name))
		return (struct claim){ CLAIM_NOTHING, NULL, flow->wire };
	return (struct claim){ flow_name_is_pinned(flow) ? CLAIM_PINNED : CLAIM_UNPINNED,
			       flow->name, flow->wire };
}

struct decision policy_judge_flow(const struct policy *policy, const struct policy_site *site,
				  const struct flow_question *flow)
{
	struct hearing hearing = hearing_of(policy, site, flow);
	struct claim claim = claim_of(flow);

	return is_syn(flow) ? judge_syn(&hearing) : judge_claim(&hearing, &claim);
}

struct decision policy_judge_open_flow(const struct policy *policy, const struct policy_site *site,
				       const struct flow_question *flow)
{
	struct hearing hearing = hearing_of(policy, site, flow);
	struct claim claim = claim_of(flow);

	hearing.is_open = true;
	struct decision decision = judge_claim(&hearing, &claim);
	if (is_syn(flow) && decision.verdict == VERDICT_ALLOW && is_decrypted(&hearing, &claim)) {
		decision.verdict = VERDICT_DENY;
		decision.obstacle = OBSTACLE_FIXED;
		decision.reason = "the port is now decrypted";
	}
	return decision;
}

struct decision policy_judge_resolver(const struct policy *policy, const struct policy_site *site,
				      Protocol protocol, const struct endpoint *resolver)
{
	struct flow_question flow = { .protocol = protocol, .to = *resolver };
	struct hearing hearing = hearing_of(policy, site, &flow);
	struct claim claim = claim_of(&flow);

	if (hearing.to.group >= GROUP_UNROUTED)
		return fixed_denial("the address is never routed");
	if (policy->floor)
		return judge_side(&hearing, &hearing.sides[1], &claim);
	return ruleset_decision(policy->own, NO_RANK, VERDICT_ALLOW, "a configured resolver");
}

bool policy_intercepts_port(const struct policy *policy, uint16_t port)
{
	return spans_find(&policy->own->intercepted_ports, port) != NO_RANK;
}

enum service policy_service(const struct policy *policy, Protocol protocol, uint16_t port)
{
	const Policy *settings = policy_settings(policy);

	if (protocol == PROTOCOL__ICMP)
		return SERVICE_NONE;
	if (port == DNS_PORT)
		return SERVICE_DNS;
	if (port == DNS_OVER_TLS_PORT)
		return protocol == PROTOCOL__TCP && (settings->tls->enabled || settings->n_secrets)
			       ? SERVICE_DNS_OVER_TLS
			       : SERVICE_BLOCKED;
	if (protocol == PROTOCOL__UDP &&
	    (port == MDNS_PORT || port == LLMNR_PORT || port == NETBIOS_PORT))
		return SERVICE_BLOCKED;
	return SERVICE_NONE;
}
