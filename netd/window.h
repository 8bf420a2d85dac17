/*
 * How much of a TCP flow may be on its way, in each direction. A wide window saves wake-ups. But a
 * tap drops what its queue has no room for, a loss is slow to mend, and a slow reader costs memory.
 */
#pragma once

#include "netd/origin.h"
#include "netd/wire.h"

/* Our window: how much may wait for the origin. It widens for as long as that keeps up. */
size_t window_from_guest(const struct wire *wire, const struct origin *origin);
/* Whether data must be dropped, though it lies within a window that was wider then. */
bool window_is_withdrawn(const struct wire *wire, const struct origin *origin);

/* How much may wait for the guest's acknowledgement. */
size_t window_to_guest(const struct wire *wire);
/* Says how much does now. It must be 0 in the end. */
void window_count_in_flight(struct wire *wire, size_t bytes);
