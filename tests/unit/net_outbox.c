#include <stdlib.h>

#include "netd/outbox.h"
#include "netd/packet.h"
#include "tests/unit/unit.h"

static uint8_t byte_at(uint32_t seq)
{
	return (seq * 2654435761U) >> 24;
}

static void add(struct outbox *outbox, size_t len)
{
	uint8_t *data = xmalloc(len);

	for (size_t i = 0; i < len; i++)
		data[i] = byte_at(outbox->end + i);
	outbox_add(outbox, data, len);
}

/* Takes the marks from `mark` on, a few at a time, and expects every byte from `seq` on. */
static void expect_rest(const struct outbox *outbox, uint32_t mark, uint32_t seq, uint64_t *seed)
{
	while (mark != outbox->end_mark) {
		uint32_t count = 1 + unit_random(seed, 40);
		uint32_t end = mark + MIN(count, outbox->end_mark - mark);
		bool same = true;

		ck_assert_uint_eq(outbox_mark(outbox, seq), mark);
		struct stretch stretch = outbox_take(outbox, &mark, end);
		ck_assert(stretch.seq == seq && stretch.bytes.len && !seq_after(mark, end));
		for (size_t i = 0; i < stretch.bytes.len; i++)
			same &= stretch.bytes.data[i] == byte_at(seq++);
		ck_assert(same);
	}
	ck_assert_uint_eq(seq, outbox->end);
}

START_TEST(marks_give_back_all_that_is_not_acknowledged)
{
	uint64_t seed = _i;
	/* Both kinds of number wrap on the way. */
	struct outbox outbox = { .end = -20000U, .end_mark = -500U };
	uint32_t acked = outbox.end;

	for (int round = 0; round < 100; round++) {
		for (unsigned n = 1 + unit_random(&seed, 4); n; n--)
			add(&outbox, 1 + unit_random(&seed, unit_random(&seed, 2) ? 130 : 3000));
		acked += unit_random(&seed, outbox.end - acked);
		outbox_drop(&outbox, acked);
		uint32_t mark = outbox_mark(&outbox, acked);
		uint32_t start = outbox_take(&outbox, &(uint32_t){ mark }, mark + 1).seq;

		ck_assert_uint_lt(acked - start, MARK_BYTES);
		expect_rest(&outbox, mark, start, &seed);
	}
	outbox_drop(&outbox, outbox.end);
	ck_assert(!outbox.held && !outbox.pieces.storage);
}
END_TEST

START_TEST(a_fin_has_the_mark_after_the_data)
{
	struct outbox outbox = { .end = 1000 };

	add(&outbox, MARK_BYTES + 1);
	ck_assert_uint_eq(outbox_mark(&outbox, outbox.end - 1), 1);
	ck_assert_uint_eq(outbox_mark(&outbox, outbox.end), 2);
	outbox_drop(&outbox, outbox.end + 1);
	ck_assert_uint_eq(outbox_mark(&outbox, outbox.end + 1), 3);
}
END_TEST

void unit_add_tests(TCase *tests)
{
	tcase_add_loop_test(tests, marks_give_back_all_that_is_not_acknowledged, 1, 6);
	tcase_add_test(tests, a_fin_has_the_mark_after_the_data);
}
