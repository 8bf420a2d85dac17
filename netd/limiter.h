/* One direction of the rate limiter: a token bucket for bytes and one for frames. Pure. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/base.pb-c.h"

struct bucket {
	uint64_t size, refill_ms, burst; /* as configured; no limit if either of the first is 0 */
	double tokens, burst_left;
	int64_t filled_at;
};

/* All zeros is no limit. */
struct limiter {
	struct bucket bytes, frames;
};

/* `limit` may be NULL. A bucket whose settings are unchanged keeps its level. */
void limiter_configure(struct limiter *limiter, const RateLimit *limit, int64_t now);
bool limiter_active(const struct limiter *limiter);

/*
 * Pays for one frame, on credit if need be, so that a frame larger than the bucket still passes.
 * Returns the milliseconds until the debt is repaid.
 */
int64_t limiter_charge(struct limiter *limiter, size_t bytes, int64_t now);
