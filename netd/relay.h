/* Moves the bytes of an established TCP flow, through a stack that exists only while they move. */
#pragma once

#include "netd/origin.h"
#include "netd/stack.h"
#include "netd/wire.h"

struct relay {
	struct wire wire;
	struct origin origin;
	size_t counted; /* in the budget */

	struct stack *stack;
	uint32_t stack_edge; /* of the window that it last announced */
	uint32_t given;	     /* the mark after those that it has read */

	/* Segments that came ahead of a gap, and wait in the stack. */
	unsigned early;
	uint32_t early_end;

	bool fin_seen; /* the guest's, perhaps ahead of a gap */
	uint32_t fin_seq;

	bool ack_due;
	uint8_t unanswered; /* segments of data since the origin last spoke */
	uint8_t exchanges;  /* of one segment and its reply, in a row */

	bool answering; /* the stack is reading one of the guest's segments */
	bool gave_up;
};

/* For a relay whose wire has taken the guest's SYN, and whose origin is open. */
void relay_start(struct relay *relay);
/* Lets go of the stack, and whatever it holds. */
void relay_stop(struct relay *relay);

/* A segment with ACK and without SYN or RST. Returns whether the guest took more, or made room. */
bool relay_input(struct relay *relay, const struct segment *segment);

/* Once in a turn of the loop, after any input or event. */
void relay_run(struct relay *relay);

/* How long an ACK that is due can wait for a reply to carry it. */
unsigned relay_ack_delay_ms(const struct relay *relay);
void relay_send_ack(struct relay *relay);

/* Whether the guest has acknowledged all the data that was read from the origin. */
bool relay_delivered(const struct relay *relay);
/* Whether the guest has yet to acknowledge something. Until it does, the stack needs ticks. */
bool relay_in_flight(const struct relay *relay);
void relay_tick(struct relay *relay);
/* Frees the stack if it holds nothing. The next byte makes another. */
void relay_rest(struct relay *relay);

/* Both halves have closed, as far as the guest is concerned. */
bool relay_finished(const struct relay *relay);
/* Nothing is left but to reset the guest. */
bool relay_failed(const struct relay *relay);
