/* tlsd's state, and what its files ask of each other. */
#pragma once

#include "common/http/codec.h"
#include "common/http/proxy.h"
#include "tlsd/gate.h"
#include "tlsd/leaves.h"
#include "tlsd/sniff.h"

/* For a ClientHello or a first HTTP head once it has begun, and again for the handshake. */
#define FLOW_OPENING_MS 10000

struct tlsd {
	struct daemon daemon;
	struct http_proxy proxy;
	struct leaves leaves;
	struct placeholders *placeholders;
	struct trunk *netd;
	struct http_link *secretd;
	bool asked_for_link;
	struct gate_queue awaiting_link;  /* allowed requests that are secretd's to send */
	struct gate_queue awaiting_audit; /* new requests, while policyd is behind with records */
};

enum flow_stage {
	FLOW_SNIFFING,
	FLOW_IDENTIFYING,
	FLOW_RELAYING, /* writing what was read to the origin */
	FLOW_SIGNING,
	FLOW_DECRYPTING, /* the handshake, and the first bytes inside it */
	FLOW_SERVING,
};

/* One TCP connection of the guest. It lasts as long as its wire. */
struct flow {
	struct tlsd *tlsd;
	struct wire *wire;
	enum flow_stage stage;
	struct sniffer sniffer;
	size_t counted; /* its copy of an unfinished hello, in the budget */
	struct event *deadline;
	int far_fd; /* the origin's or dnsd's, until it is put to use */
	struct event *far_writable;
	uint64_t relayed; /* bytes */

	/* Its name and `pinned` are those that policyd last judged. */
	struct http_route route;
	bool identified, identifying;
	struct gate_queue awaiting_identity;
	struct http_server server;
	char *authority; /* the SNI or the address, with the port */
};

extern const struct jail_rule tlsd_jail[];

/* flow.c: handlers for policyd's messages, and the question that it answers with Identified. */
int flow_on_guest_stream(struct ipc_message *message);
int flow_on_origin_spoke(struct ipc_message *message);
int flow_on_identified(struct ipc_message *message);
int flow_on_leaf(struct ipc_message *message);
void flow_identify(struct flow *flow, Wire wire);

/* request.c: from a flow that speaks HTTP to the pool or secretd. */
void request_serve(struct flow *flow, bool http2);
void request_forward(struct http_exchange *exchange);
/* Takes `fd`, a new channel to secretd. */
void request_connect(struct tlsd *tlsd, int fd);

/* pipe.c: passes bytes both ways between `guest` and `fd`, which it takes, until both have ended.
 */
void pipe_start(struct wire *guest, int fd);
