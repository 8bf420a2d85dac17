/*
 * The bytes that this process holds for its peers, all streams together. Back-pressure bounds each
 * stream; this bounds their sum, which a guest could otherwise raise by opening more.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Past the first, every queue pauses its sender at once; past the second, none may grow. */
#define BUDGET_TIGHT (64 << 20)
#define BUDGET_MAX (512 << 20)
#define BUDGET_FAILURE HTTP_FAILURE(503, "overloaded", "the sandbox holds 512 MiB of unread data")

/* Says how much one holder has now. `*counted` is its own, and starts and ends at zero. */
void budget_count(size_t *counted, size_t bytes);

bool budget_is_tight(void);
bool budget_is_spent(void);

/* Whether a queue of this length should pause its sender. */
bool budget_queue_is_full(size_t bytes);
