#include "netd/limiter.h"

#include "common/util.h"

#define WAIT_MAX_MS INT32_MAX

static bool bucket_active(const struct bucket *bucket)
{
	return bucket->size && bucket->refill_ms;
}

static void bucket_configure(struct bucket *bucket, const TokenBucket *wanted, int64_t now)
{
	if (!wanted)
		*bucket = (struct bucket){ 0 };
	else if (wanted->size != bucket->size || wanted->refill_time_ms != bucket->refill_ms ||
		 wanted->one_time_burst != bucket->burst)
		*bucket = (struct bucket){ .size = wanted->size,
					   .refill_ms = wanted->refill_time_ms,
					   .burst = wanted->one_time_burst,
					   .tokens = wanted->size,
					   .burst_left = wanted->one_time_burst,
					   .filled_at = now };
}

static int64_t bucket_charge(struct bucket *bucket, double cost, int64_t now)
{
	if (!bucket_active(bucket))
		return 0;
	double per_ms = (double)bucket->size / bucket->refill_ms;
	double from_burst = MIN(cost, bucket->burst_left);

	bucket->tokens = MIN(bucket->tokens + (now - bucket->filled_at) * per_ms, bucket->size);
	bucket->filled_at = now;
	bucket->burst_left -= from_burst;
	bucket->tokens -= cost - from_burst;
	return bucket->tokens >= 0 ? 0 : MIN(1 - bucket->tokens / per_ms, WAIT_MAX_MS);
}

void limiter_configure(struct limiter *limiter, const RateLimit *limit, int64_t now)
{
	bucket_configure(&limiter->bytes, limit ? limit->bandwidth : NULL, now);
	bucket_configure(&limiter->frames, limit ? limit->ops : NULL, now);
}

bool limiter_active(const struct limiter *limiter)
{
	return bucket_active(&limiter->bytes) || bucket_active(&limiter->frames);
}

int64_t limiter_charge(struct limiter *limiter, size_t bytes, int64_t now)
{
	int64_t for_bytes = bucket_charge(&limiter->bytes, bytes, now);
	int64_t for_frames = bucket_charge(&limiter->frames, 1, now);

	return MAX(for_bytes, for_frames);
}
