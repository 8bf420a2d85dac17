/* What TCP, UDP and echo share: the table of flows, and getting their sockets from policyd. */
#pragma once

#include "netd/netd.h"
#include "proto/flow.pb-c.h"

#define DNS_PORT 53
/* Flows that wait for a verdict or for their origin to answer. */
#define FLOW_PENDING_MAX 4096

/* Has no padding. For echo, the guest's port is the identifier and the remote one is 0. */
struct flow_key {
	struct endpoint guest, remote;
	uint16_t protocol; /* a Protocol */
};

struct flow;

struct flow_kind {
	/* Takes `fd`, which is -1 for a TCP flow that goes to tlsd. */
	void (*granted)(struct flow *flow, int fd);
	void (*refused)(struct flow *flow, int error);
	/* Ends the flow as a failure, on both sides, and frees it. */
	void (*abort)(struct flow *flow);
};

/* The first member of each protocol's own structure. */
struct flow {
	struct netd *netd;
	const struct flow_kind *kind;
	struct flow_key key;
	enum {
		FLOW_NO_SOCKET,
		FLOW_QUEUED,
		FLOW_ASKED,
		FLOW_GRANTED,
	} state;
	bool listed;
	int far_end; /* of a pair, or -1: kept so that no other process's exit looks like an end */
	uint64_t number; /* the ticket while it is asked for, then policyd's id */
	int64_t queued_until;
	uint64_t bytes_sent, bytes_received; /* by the guest */
	struct table_node by_key, by_number;
	TAILQ_ENTRY(flow) in_queue;
	struct link_waiter waiter;
};

void flows_init(struct netd *netd);
void flows_abort(struct netd *netd);

struct flow *flow_find(const struct netd *netd, const struct flow_key *key);
struct flow *flow_find_id(const struct netd *netd, uint64_t id);

/* False while policyd is behind. The packet is then dropped, which slows the guest down. */
bool flow_may_ask(const struct netd *netd);

/* Lists a zeroed flow under a key that is free. */
void flow_init(struct flow *flow, struct netd *netd, const struct flow_kind *kind,
	       const struct flow_key *key);
/* Asks policyd; `granted` or `refused` follows, from the loop. */
void flow_ask(struct flow *flow);
/* For a flow whose socket policyd brought unasked. */
void flow_adopt(struct flow *flow, uint64_t id);

/* Frees the key for another flow. */
void flow_unlist(struct flow *flow);
/* The last call before a flow is freed, after its socket was closed. */
void flow_finish(struct flow *flow, bool abort);

/* Hands back an id that has no flow. */
void flow_decline(struct netd *netd, uint64_t id);

/* The handlers for Grant and Revoke. */
int flow_on_grant(struct ipc_message *message);
int flow_on_revoke(struct ipc_message *message);
