/* The rate limiter, on a clock that the test turns. */
#include "netd/limiter.h"
#include "tests/unit/unit.h"

static void configure(struct limiter *limiter, bool ops, uint64_t size, uint64_t burst)
{
	TokenBucket bucket = TOKEN_BUCKET__INIT;
	RateLimit limit = RATE_LIMIT__INIT;

	bucket.size = size;
	bucket.refill_time_ms = 1000;
	bucket.one_time_burst = burst;
	*(ops ? &limit.ops : &limit.bandwidth) = &bucket;
	limiter_configure(limiter, &limit, 0);
}

START_TEST(a_sender_that_waits_as_told_gets_the_rate_and_no_more)
{
	uint64_t seed = 1;

	for (int round = 0; round < 200; round++) {
		struct limiter limiter = { 0 };
		uint64_t size = 1000 + unit_random(&seed, 1000000), sent = 0;
		uint64_t burst = unit_random(&seed, 100000);
		int64_t now = 0;

		configure(&limiter, false, size, burst);
		while (now < 10000) {
			size_t len = 1 + unit_random(&seed, 65535);

			sent += len;
			now += limiter_charge(&limiter, len, now);
			ck_assert_uint_le(sent, burst + size + size * now / 1000 + 1);
		}
		ck_assert_uint_ge(sent + 1, burst + size + size * (now - 1) / 1000);
	}
}
END_TEST

START_TEST(idleness_saves_one_bucket_and_the_burst_is_spent_once)
{
	struct limiter limiter = { 0 };

	configure(&limiter, true, 10, 5);
	for (int i = 0; i < 15; i++)
		ck_assert_int_eq(limiter_charge(&limiter, 9000, 0), 0);
	ck_assert_int_gt(limiter_charge(&limiter, 1, 0), 0);
	for (int i = 0; i < 10; i++)
		ck_assert_int_eq(limiter_charge(&limiter, 9000, 1000000), 0);
	ck_assert_int_gt(limiter_charge(&limiter, 1, 1000000), 0);
}
END_TEST

START_TEST(only_a_changed_limit_refills_the_bucket)
{
	struct limiter limiter = { 0 };

	configure(&limiter, false, 100, 0);
	limiter_charge(&limiter, 100, 0);
	configure(&limiter, false, 100, 0);
	ck_assert_int_gt(limiter_charge(&limiter, 1, 0), 0);
	configure(&limiter, false, 101, 0);
	ck_assert_int_eq(limiter_charge(&limiter, 101, 0), 0);
	limiter_configure(&limiter, NULL, 0);
	ck_assert(!limiter_active(&limiter));
}
END_TEST

void unit_add_tests(TCase *tests)
{
	tcase_add_test(tests, a_sender_that_waits_as_told_gets_the_rate_and_no_more);
	tcase_add_test(tests, idleness_saves_one_bucket_and_the_burst_is_spent_once);
	tcase_add_test(tests, only_a_changed_limit_refills_the_bucket);
}
