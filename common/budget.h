/*
 * The bytes that this process holds for its peers, all streams together. Back-pressure bounds each
 * stream; this bounds their sum, which a guest could otherwise raise by opening more.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Past the first, every queue keeps as little as it can; past the second, none may grow. */
#define BUDGET_TIGHT (64 << 20)
#define BUDGET_MAX (512 << 20)

/*
 * Says how much one holder has now. `*counted` is its own, and starts and ends at zero. Returns
 * whether that is growth past the maximum, for which the holder must end.
 */
bool budget_count(size_t *counted, size_t bytes);

bool budget_is_tight(void);
bool budget_is_spent(void);
