/*
 * A TCP connection as the guest sees it. It keeps the numbers that outlive a stack, and fits the
 * stack's segments to the guest: its MSS and window scale, large frames, and few bare ACKs.
 */
#pragma once

#include "netd/flow.h"

struct wire {
	struct flow *flow;
	uint16_t mss;
	bool scaled;
	uint8_t guest_scale;

	/* Toward the guest. */
	uint32_t first, acked, sent;
	uint32_t window;  /* the guest's, from `acked` */
	size_t in_flight; /* as counted in the holdings */
	bool fin_sent;

	/* From the guest. */
	uint32_t received, edge; /* what the stack last acknowledged, and has room up to */
	uint32_t room;		 /* as last noted; the edge never moves back for it */
	uint32_t expected;	 /* its next, as far as we can tell before the stack says so */
	uint32_t told_received, told_edge;
	size_t largest; /* of its segments */
};

/* Picks our first sequence number. */
void wire_init(struct wire *wire, struct flow *flow);
/* Takes the guest's numbers and options from its SYN. */
void wire_take_syn(struct wire *wire, const struct segment *syn);
/* Notes the guest's acknowledgement and window. Returns whether either is news. */
bool wire_take_ack(struct wire *wire, const struct segment *segment);

/* Notes what the stack acknowledges, and how much more it has room for. */
void wire_note_room(struct wire *wire, uint32_t received, uint32_t room);

/* Joins data, and a FIN, into large frames. It is borrowed until wire_flush, which must follow. */
void wire_send_data(struct wire *wire, uint32_t seq, struct reader data, bool fin);
void wire_flush(struct wire *wire);

/* Our SYN, or with `answer` our SYN-ACK. */
void wire_send_syn(struct wire *wire, bool answer);
void wire_send_ack(struct wire *wire);
/* Sends an ACK only if it tells the guest something. */
void wire_send_news(struct wire *wire);
/* A keep-alive, which a guest that has forgotten the connection answers with a reset. */
void wire_send_probe(struct wire *wire);
void wire_send_reset(struct wire *wire);
