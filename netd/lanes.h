/*
 * The stacks of one flow. libslirp has no window scaling, so one stack keeps at most 64 KiB in
 * flight, and would idle for most of each round trip through a VMM. A flow that fills that window
 * puts the bytes that follow into further stacks, each of which sends and repeats its own stretch.
 */
#pragma once

#include "netd/stack.h"
#include "netd/wire.h"

#define LANES_MAX 8

struct lane {
	struct stack *stack;
	uint32_t start, end; /* the stretch that the guest has yet to acknowledge */
	uint16_t window;     /* from `start`, as the stack was last told */
};

struct lanes {
	struct lane first; /* it alone hears the guest's data */
	struct lane *last; /* it has the newest bytes */
	uint32_t taken;	   /* the sequence number after those */
	struct lane more[LANES_MAX - 1];

	const struct wire *wire;
	const struct stack_handlers *first_handlers, *more_handlers;
	void *owner;
};

/* For an established wire. There is no stack until one is asked for. */
void lanes_init(struct lanes *lanes, const struct wire *wire,
		const struct stack_handlers *first_handlers,
		const struct stack_handlers *more_handlers, void *owner);
/* Makes the first stack, unless it is there. Returns whether it is new. */
bool lanes_wake(struct lanes *lanes);
/* Frees every stack, with whatever it holds. */
void lanes_rest(struct lanes *lanes);

/*
 * Gives the wire's acknowledgement to the stacks that it concerns, and the guest's data or FIN,
 * unless that is NULL, to the first. It must lie within that stack's window.
 */
void lanes_input(struct lanes *lanes, const struct segment *carried);
/* Lets the stack with the oldest bytes repeat them, if it is time. */
void lanes_tick(struct lanes *lanes);

/* Where the origin's next bytes go, and how many may, which can be none. */
struct lane *lanes_next(struct lanes *lanes);
size_t lanes_room(const struct lanes *lanes, const struct lane *lane);
/* That lane's stack took so many bytes; or, with none, the end of the stream. */
void lanes_took(struct lanes *lanes, struct lane *lane, size_t len);
