/*
 * Work put off until the end of this turn of the event loop: one write for all that the turn
 * produced, and freeing what a caller further up the stack may still be looking at.
 */
#pragma once

#include <event2/event.h>
#include <stdbool.h>
#include <sys/queue.h>

/* A member of the structure that it works on. Set `run`; the rest starts as zeros. */
struct turn_task {
	void (*run)(struct turn_task *task);
	bool queued;
	TAILQ_ENTRY(turn_task) link;
};

/* Once for the process, which has one loop. */
void turn_init(struct event_base *base);

/* Tasks run in order, with nothing else on the stack. Queueing a queued task does nothing. */
void turn_defer(struct turn_task *task);
void turn_cancel(struct turn_task *task);
