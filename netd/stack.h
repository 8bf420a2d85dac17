/*
 * One established TCP connection, run by an instance of libslirp of its own. libslirp walks all
 * connections of an instance for each packet and poll, and runs their timers together; this way it
 * walks none, and an idle connection needs neither ticks nor an instance.
 */
#pragma once

#include <event2/event.h>

#include "netd/packet.h"

struct stack;

/* Called from inside the functions below. None may call back into the stack. */
struct stack_handlers {
	/* Returns a count of marks, at most `most`; 0 at a clean end, or -1 for "not now". */
	ssize_t (*read)(void *owner, size_t most);
	/* Takes it all. `lasting` bytes are those of the caller's own segment. */
	void (*write)(void *owner, struct reader bytes, bool lasting);
	/* Its sequence number and its data are in marks; see outbox.h. */
	void (*output)(void *owner, const struct segment *segment);
};

/* Called once. Memory that stacks gave up returns to the system soon after. */
void stacks_init(struct event_base *base);

size_t stacks_count(void);

/* The next sequence number from the guest, the next mark to it, and the guest's window. */
struct stack *stack_new(const struct stack_handlers *handlers, void *owner, uint32_t guest_seq,
			uint32_t mark, uint16_t window);
/* Sends nothing. Accepts NULL. */
void stack_free(struct stack *stack);

/*
 * Ports and options are ignored, and windows are unscaled. If the data is `next` in the stream,
 * with none waiting behind it, libslirp gets only its first byte, and the socket gets all of it
 * when libslirp writes that.
 */
void stack_input(struct stack *stack, const struct segment *segment, bool next);

/* Whether it may begin to get data that is not `next`, while the guest's next number is this. */
bool stack_takes_disorder(const struct stack *stack, uint32_t guest_seq);

/* Makes it output its acknowledgement number and window, and changes nothing else. */
void stack_ask_ack(struct stack *stack, uint32_t guest_seq);

/* Lets it read its socket. Returns whether it wanted to. */
bool stack_read(struct stack *stack);

/* Its only sense of time. It retransmits after two ticks at least. */
void stack_tick(struct stack *stack);
