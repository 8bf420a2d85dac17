/*
 * One established TCP connection, run by an instance of libslirp of its own. libslirp walks all
 * connections of an instance for each packet and poll, and runs their timers together; this way it
 * walks none, and an idle connection needs neither ticks nor an instance.
 */
#pragma once

#include <event2/event.h>

#include "netd/overrides.h"
#include "netd/packet.h"

struct stack;

/* Called from inside the functions below. None may call back into the stack. */
struct stack_handlers {
	struct stack_socket socket;
	void (*output)(void *owner, const struct segment *segment);
};

/* Called once. Memory that stacks gave up returns to the system soon after. */
void stacks_init(struct event_base *base);

/* The next sequence numbers from the guest and to it, and the guest's window. */
struct stack *stack_new(const struct stack_handlers *handlers, void *owner, uint32_t guest_seq,
			uint32_t own_seq, uint16_t window);
/* Sends nothing. Accepts NULL. */
void stack_free(struct stack *stack);

/* Ports and options are ignored, and windows are unscaled. */
void stack_input(struct stack *stack, const struct segment *segment);

/* For a stack that holds nothing: its next byte is that much further on in the guest's stream. */
void stack_skip(struct stack *stack, uint32_t len);

/* Makes it output its acknowledgement number and window, and changes nothing else. */
void stack_ask_ack(struct stack *stack, uint32_t guest_seq);

/* Whether it would read its socket, and letting it do so. */
bool stack_wants_data(struct stack *stack);
void stack_read(struct stack *stack);

/* Its only sense of time. It retransmits after two ticks at least. */
void stack_tick(struct stack *stack);
