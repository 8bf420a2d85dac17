#include <stdio.h>

#include "dnsd/cache.h"
#include "tests/unit/unit.h"

static struct cache cache;
static unsigned reports, hits_reported;

static void count_hits(UNUSED void *arg, UNUSED const struct question *question, uint32_t hits)
{
	reports++;
	hits_reported += hits;
}

static void start(void)
{
	reports = hits_reported = 0;
	cache_init(&cache, count_hits, NULL);
}

static void stop(void)
{
	cache_clear(&cache);
	ck_assert_uint_eq(cache.bytes, 0);
}

static struct cache_key key_for(unsigned number)
{
	struct cache_key key = { .protocol = PROTOCOL__UDP, .question.type = ns_t_a };
	struct hostname *name = &key.question.name;

	name->len = snprintf(name->text, sizeof(name->text), "n%u.example", number);
	return key;
}

static void put(unsigned number, uint32_t ttl, int64_t now)
{
	AUTO_ANSWER struct answer answer = { .ttl = ttl };
	struct cache_key key = key_for(number);
	struct addr addr = addr_from_ipv4(&number);

	answer_add_address(&answer, ns_t_a, &addr);
	cache_put(&cache, &key, &answer, now);
}

/* The seconds left, or -1. */
static int64_t get(unsigned number, int64_t now)
{
	struct cache_key key = key_for(number);
	uint32_t ttl;

	return cache_get(&cache, &key, now, &ttl) ? (int64_t)ttl : -1;
}

START_TEST(an_answer_is_for_one_type_server_and_protocol)
{
	struct cache_key others[] = { key_for(1), key_for(1), key_for(1), key_for(11) };
	uint32_t ttl;

	others[0].question.type = ns_t_aaaa;
	others[1].server.bytes[15] = 1;
	others[2].protocol = PROTOCOL__TCP;
	put(1, 60, 0);
	ck_assert_int_eq(get(1, 0), 60);
	for (size_t i = 0; i < COUNT(others); i++)
		ck_assert_ptr_null(cache_get(&cache, &others[i], 0, &ttl));
}
END_TEST

START_TEST(repeats_fold_into_one_report)
{
	put(1, 60, 0);
	for (int i = 0; i < 5; i++)
		get(1, 0);
	cache_report(&cache);
	cache_report(&cache);
	ck_assert_uint_eq(reports, 1);
	ck_assert_uint_eq(hits_reported, 5);
}
END_TEST

START_TEST(a_full_cache_keeps_what_is_in_use)
{
	const unsigned flood = 20000;

	put(0, 60, 0);
	for (unsigned i = 1; i <= flood; i++) {
		put(i, 60, 0);
		ck_assert(get(0, 0) == 60 && cache.bytes <= CACHE_BYTES_MAX);
	}
	ck_assert_int_eq(get(1, 0), -1);
	ck_assert_int_eq(get(flood - 2000, 0), 60);
}
END_TEST

START_TEST(no_answer_outlives_its_ttl_and_no_hit_goes_unreported)
{
	int64_t expires[50] = { 0 };
	uint64_t seed = 4;
	unsigned hits = 0;

	for (int64_t now = 0; now < 2000000; now += unit_random(&seed, 100)) {
		unsigned number = unit_random(&seed, COUNT(expires));
		int64_t left = expires[number] - now;

		ck_assert_int_eq(get(number, now), left > 0 ? left / 1000 : -1);
		hits += left > 0;
		if (!unit_random(&seed, 4)) {
			uint32_t ttl = unit_random(&seed, 20);

			put(number, ttl, now);
			expires[number] = now + ttl * 1000;
		}
		if (!unit_random(&seed, 500))
			cache_report(&cache);
	}
	cache_clear(&cache);
	ck_assert_uint_gt(hits, 1000);
	ck_assert_uint_eq(hits_reported, hits);
}
END_TEST

void unit_add_tests(TCase *tests)
{
	tcase_add_checked_fixture(tests, start, stop);
	tcase_add_test(tests, an_answer_is_for_one_type_server_and_protocol);
	tcase_add_test(tests, repeats_fold_into_one_report);
	tcase_add_test(tests, a_full_cache_keeps_what_is_in_use);
	tcase_add_test(tests, no_answer_outlives_its_ttl_and_no_hit_goes_unreported);
}
