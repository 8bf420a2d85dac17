/*
 * The engine's own view of one policy. Every rule has a rank, and every target a node in a hash
 * table that maps (effect, protocol, port) to the least rank. A question visits the few nodes
 * that can hold its address or name, and the least rank that it finds is the first match.
 */
#pragma once

#include "common/arena.h"
#include "common/policy/group.h"
#include "common/policy/path.h"
#include "common/table.h"

#define HTTP_PORT 80
#define HTTPS_PORT 443
#define DNS_PORT 53

/* What a question is about: one of these, plus the port for TCP and UDP. */
enum slot {
	SLOT_TCP = 0,
	SLOT_UDP = 1 << 16,
	SLOT_ICMPV4 = 2 << 16,
	SLOT_ICMPV6,
	SLOT_WHOLE, /* the target as such: any allow for it, or a deny that nothing narrows */
	SLOT_INGRESS_TCP = 3 << 16,
	SLOT_INGRESS_UDP = 4 << 16,
};

/* What a rule does there. A key of a node's spans is an effect plus a slot. */
enum effect {
	EFFECT_ALLOW = 0,
	EFFECT_DENY = 1 << 20,
	EFFECT_ADMIT = 2 << 20,	 /* a request rule that denies lets the guest ask for its 403 */
	EFFECT_RULE = 3 << 20,	 /* a request rule names the host */
	EFFECT_INJECT = 4 << 20, /* and sets a header */

	/* These take no slot. */
	MARK_BYPASS = 5 << 20,
	MARK_MAY_BE_PRIVATE,
	MARK_SECRET,
	MARK_PLAIN_SECRET,
};

struct node {
	struct node *older; /* in either table; this order is that of memory, so quick to walk */
	struct table_node link;
	struct spans spans;
	struct paths requests;
};

struct ruleset {
	Policy *policy;
	struct arena arena;
	struct node *newest;
	bool is_floor;
	size_t n_ordered; /* the request rules' ranks come after these */

	struct table names;    /* by "name" for itself, and ".name" for all under it */
	struct table prefixes; /* by struct prefix */
	struct {
		uint8_t bits[ADDR_BITS + 1];
		size_t count;
	} lengths[2]; /* of the prefixes in use, by whether they are IPv4 */
	struct node groups[GROUP_COUNT];
	struct node anywhere;
	struct node lookups;
	struct node every_name; /* the pattern "*" */
	struct node some_name;	/* all that any name's node holds */
	struct node hostless;	/* request rules that name no host */
	struct spans intercepted_ports;
};

struct policy {
	struct ruleset *own;
	struct ruleset *floor; /* or NULL */
};

/* The least rank of each effect. */
struct match {
	rank_t allow, deny, admit, ruled;
};

#define NO_MATCH ((struct match){ NO_RANK, NO_RANK, NO_RANK, NO_RANK })

/* The nodes that hold one name or address. */
struct nodes {
	const struct node
		*items[ADDR_BITS + 4]; /* every length or label, and room for a few more */
	size_t count;
};

static inline bool has_name(const struct hostname *name)
{
	return name && name->len;
}

/* Whether the message is one that the engine and the daemons can rely on. */
bool policy_is_valid(const Policy *policy);

/* Calls `visit` with each range of slots that the rule's flows take. */
void rule_slots(const Rule *rule, void (*visit)(uint32_t first, uint32_t last, void *arg),
		void *arg);
/* The names that can satisfy a request rule; NULL if it gives none, or two that differ. */
const HostPattern *request_rule_names(const RequestRule *rule);
/* Whether it applies to this scheme and port. */
bool request_rule_serves(const RequestRule *rule, bool tls, uint16_t port);
bool request_rule_has_method(const RequestRule *rule, struct reader method);
/* The target without its query. */
struct reader request_path(const struct request_question *request);

/* Each is NULL for a rank of the other kind. */
const Rule *ruleset_rule(const struct ruleset *rules, rank_t rank);
const RequestRule *ruleset_request_rule(const struct ruleset *rules, rank_t rank);
/* The verdict in the name of the rule of that rank; NO_RANK is the default. */
struct decision ruleset_decision(const struct ruleset *rules, rank_t rank, enum verdict verdict,
				 const char *reason);
/* Whether nothing but the default stands at this rank. */
bool ruleset_is_default(const struct ruleset *rules, rank_t rank);

/* A name with a dot ahead of it stands for all under that name. */
void nodes_of_name(const struct ruleset *rules, struct reader name, struct nodes *out);
/* The prefixes of at most `bits` that hold the address. */
void nodes_of_address(const struct ruleset *rules, const struct addr *addr, unsigned bits,
		      struct nodes *out);
rank_t nodes_find(const struct nodes *nodes, uint32_t key);

void match_add(struct match *match, struct match other);
struct match match_node(const struct node *node, uint32_t slot);
struct match match_name(const struct ruleset *rules, const struct hostname *name, uint32_t slot);
/* By CIDRs, groups and `any`, without the allows that cannot open this kind of address. */
struct match match_address(const struct ruleset *rules, const struct destination *to,
			   uint32_t slot);
/* By the rules for a name that is pinned to the address, without those that a pin cannot use. */
struct match match_pin(const struct ruleset *rules, const struct destination *to,
		       const struct hostname *name, uint32_t slot);
bool name_is_marked(const struct ruleset *rules, const struct hostname *name, enum effect mark);
bool name_is_alias(const struct hostname *name);
bool flow_name_is_pinned(const struct flow_question *flow);
/* The rebind check. */
bool answer_is_admitted(const struct ruleset *rules, const struct destination *to,
			const struct hostname *name);

/* Sets the name, or else the address; for an empty authority, neither. Returns 0 or -EINVAL. */
int authority_parse(struct reader authority, struct hostname *name, struct addr *addr);

/* A key of ruleset.prefixes. */
struct prefix {
	struct addr addr;
	uint8_t bits;
};
