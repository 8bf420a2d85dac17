/* libevent's timers in milliseconds. */
#pragma once

#include <event2/event.h>

#include "common/util.h"

/* Arms `timer`, or moves it if it is armed. A time in the past fires at once. */
static inline void timer_arm(struct event *timer, int64_t ms)
{
	ms = MAX(ms, 0);
	event_add(timer, &(struct timeval){ .tv_sec = ms / 1000, .tv_usec = ms % 1000 * 1000 });
}

/* Frees `*event` if there is one, and forgets it. */
static inline void event_drop(struct event **event)
{
	if (*event)
		event_free(*event);
	*event = NULL;
}
