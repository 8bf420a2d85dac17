/*
 * Grants: every socket that policyd has handed out, with the question that allowed it. A grant
 * lasts until each daemon that holds it has released it or died.
 */
#pragma once

#include "policyd/policyd.h"

#define FLOWS_MAX 16384
#define ORIGINS_MAX 16384

enum grant_kind {
	GRANT_FLOW,	/* the guest's, held by netd */
	GRANT_INBOUND,	/* likewise, from a published port */
	GRANT_ORIGIN,	/* tlsd's or secretd's own */
	GRANT_RESOLVER, /* dnsd's own */
};

enum {
	NETD_END,
	FAR_END
};

struct grant {
	struct policyd *policyd;
	struct table_node node;
	uint64_t id;
	enum grant_kind kind;
	unsigned holders; /* FROM_NETD and so on; none until it is answered */
	Role asker;
	uint64_t ticket;
	bool revoked;

	Protocol protocol;
	struct endpoint to; /* inbound, the peer */
	uint16_t guest_port;
	enum service service;
	Wire wire;
	struct hostname *name; /* NULL for none */
	enum verdict verdict;

	int socket;  /* our copy, or -1 */
	int ends[2]; /* of the pair between netd and dnsd */
	struct event *watch;
	void (*dialled)(struct grant *grant, int err);
	bool tried_both_loopbacks;

	/* If set, called as the grant is freed. */
	void (*forget)(struct grant *grant);
	void *context;

	int64_t opened;
	uint64_t bytes_sent, bytes_received;
	int error; /* why it failed, for the audit trail */
};

struct grants *grants_new(void);
struct table *grants_all(const struct policyd *policyd);
static inline struct grant *grant_of(struct table_node *node)
{
	return CONTAINER_OF(node, struct grant, node);
}

/* The guest's flows, in both directions. */
size_t grants_flow_count(const struct policyd *policyd);

/* NULL if there are too many of that kind. */
struct grant *grant_new(struct policyd *policyd, enum grant_kind kind, Role asker,
			Protocol protocol, const struct endpoint *to);
/* The grant, if that role holds it and it is not revoked. */
struct grant *grant_held(const struct policyd *policyd, uint64_t id, Role role);

void grant_set_name(struct grant *grant, const struct hostname *name);
/* Fills in the name and the pins; valid until either changes. */
struct flow_question grant_question(const struct grant *grant);

/*
 * Dials grant->to, with the gateway as the host's loopback in either family, and calls `dialled`,
 * at once or later. With 0, grant->socket is connected.
 */
void grant_dial(struct grant *grant, void (*dialled)(struct grant *grant, int err));

/*
 * Answer the asker. The first gives it the way to tlsd if that holds the grant, or the pair, or
 * else the socket. The second ends the grant.
 */
void grant_hand_over(struct grant *grant, struct ipc *channel, bool pinned);
void grant_fail(struct grant *grant, struct ipc *channel, int err);
/* Answers a question that never became a grant. */
void grant_refuse(struct ipc *channel, uint64_t ticket, int err);

/* Cuts the socket and tells whoever holds it or waits for it. May free the grant. */
void grant_revoke(struct grant *grant);
/* That role, if it is a holder, is one no longer. */
void grant_release(struct policyd *policyd, uint64_t id, Role role, bool abort);
void grants_forget_holder(struct policyd *policyd, Role role);
/* For the sandbox's end: closes what was delivered, and resets the rest. */
void grants_close_all(struct policyd *policyd);

int grant_on_release(struct ipc_message *message);
