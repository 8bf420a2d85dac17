#include "netd/pace.h"
#include "tests/unit/unit.h"

static const struct load {
	int64_t batches_per_ms;
	struct traffic batch, reply;
	size_t flows;
	bool waits;
} loads[] = {
	{ 30, { 1, 200 }, { 1, 300 }, 1, false },    /* one exchange at a time */
	{ 30, { 1, 200 }, { 1, 300 }, 500, false },  /* beside streams that trickle */
	{ 8, { 1, 200 }, { 2, 100000 }, 1, false },  /* with large replies */
	{ 10, { 8, 800 }, { 8, 800 }, 0, false },    /* lookups */
	{ 3, { 5, 1000 }, { 5, 1500 }, 64, true },   /* a crowd */
	{ 1, { 3, 600 }, { 3, 900 }, 64, false },    /* a quiet one */
	{ 40, { 4, 6000 }, { 1, 60 }, 1, true },     /* an upload */
	{ 10, { 3, 180 }, { 20, 30000 }, 1, true },  /* a download */
	{ 2, { 100, 150000 }, { 1, 60 }, 1, false }, /* netd is behind */
	{ 2, { 16, 1000000 }, { 1, 60 }, 1, false },
};

START_TEST(only_heavy_traffic_waits_and_only_while_it_lasts)
{
	const struct load *load = &loads[_i];
	struct pace pace = { 0 };
	bool waits = false;

	for (int turn = 0; turn < 100 * load->batches_per_ms; turn++) {
		waits = pace_should_wait(&pace, load->flows, 5000 + turn / load->batches_per_ms);
		pace.batch = load->batch;
		pace.period.frames += load->reply.frames;
		pace.period.bytes += load->reply.bytes;
	}
	ck_assert(waits == load->waits);
	ck_assert(!pace_should_wait(&pace, load->flows, 6000));
}
END_TEST

void unit_add_tests(TCase *tests)
{
	tcase_add_loop_test(tests, only_heavy_traffic_waits_and_only_while_it_lasts, 0,
			    COUNT(loads));
}
