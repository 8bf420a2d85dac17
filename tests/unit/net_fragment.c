/* Reassembly: any order gives the datagram, and anything ambiguous gives nothing. */
#include <errno.h>

#include "netd/fragment.h"
#include "tests/unit/unit.h"

struct piece {
	unsigned offset, len;
	bool more;
};

static uint8_t content[2 * PACKET_MAX];
static struct fragments fragments;
static struct packet packet;

static int add(uint32_t id, struct piece piece, int64_t now)
{
	packet = (struct packet){ .id = id,
				  .offset = piece.offset,
				  .more_fragments = piece.more,
				  .payload = reader_of(content + piece.offset, piece.len) };
	return fragments_add(&fragments, &packet, now);
}

START_TEST(pieces_in_any_order_make_the_datagram)
{
	uint64_t seed = 1;

	for (size_t i = 0; i < sizeof(content); i++)
		content[i] = unit_random(&seed, 256);
	for (uint32_t id = 0; id < 300; id++) {
		static struct piece pieces[PACKET_MAX / 8 + 1];
		unsigned total = 9 + unit_random(&seed, PACKET_MAX - 8), count = 0;

		for (unsigned at = 0, len; at < total; at += len) {
			len = 8 * (1 + unit_random(&seed, 200));
			pieces[count++] =
				(struct piece){ at, MIN(len, total - at), at + len < total };
		}
		while (count) {
			struct piece *next = &pieces[unit_random(&seed, count--)];

			ck_assert_int_eq(add(id, *next, 0), count ? -EAGAIN : 0);
			*next = pieces[count];
		}
		ck_assert(packet.payload.len == total && !packet_is_fragment(&packet));
		ck_assert_mem_eq(packet.payload.data, content, total);
	}
	fragments_free(&fragments);
}
END_TEST

static const struct {
	const char *claim;
	struct piece first, second;
} refusals[] = {
	{ "an overlap", { 0, 16, true }, { 8, 16, false } },
	{ "a repeat", { 0, 16, true }, { 0, 16, true } },
	{ "two ends", { 16, 8, false }, { 32, 8, false } },
	{ "a piece past the end", { 16, 8, false }, { 24, 8, true } },
	{ "an end before a piece", { 32, 8, true }, { 16, 8, false } },
	{ "a ragged middle", { 32, 8, false }, { 0, 9, true } },
	{ "an empty piece", { 0, 8, true }, { 8, 0, false } },
	{ "more than a packet holds", { 0, 8, true }, { 65528, 8, false } },
};

START_TEST(ambiguous_pieces_drop_the_whole_datagram)
{
	ck_assert_int_eq(add(1, refusals[_i].first, 0), -EAGAIN);
	ck_assert_msg(add(1, refusals[_i].second, 0) == -EBADMSG, "%s", refusals[_i].claim);
	ck_assert_int_eq(add(1, (struct piece){ 1024, 8, true }, 0), -EBADMSG);
	fragments_free(&fragments);
}
END_TEST

static const struct piece head = { 0, 8, true }, tail = { 8, 8, false };

START_TEST(one_datagram_too_many_evicts_only_the_oldest)
{
	for (uint32_t id = 0; id <= FRAGMENT_DATAGRAMS_MAX; id++)
		ck_assert_int_eq(add(id, head, id), -EAGAIN);
	for (uint32_t id = 1; id <= FRAGMENT_DATAGRAMS_MAX; id++)
		ck_assert_int_eq(add(id, tail, 100), 0);
	ck_assert_int_eq(add(0, tail, 100), -EAGAIN);
	fragments_free(&fragments);
}
END_TEST

START_TEST(an_old_piece_joins_no_new_datagram)
{
	add(1, head, 0);
	add(2, head, 0);
	ck_assert_int_eq(add(1, tail, FRAGMENT_LIFE_MS - 1), 0);
	ck_assert_int_eq(add(2, tail, FRAGMENT_LIFE_MS), -EAGAIN);
	fragments_free(&fragments);
}
END_TEST

void unit_add_tests(TCase *tests)
{
	tcase_add_test(tests, pieces_in_any_order_make_the_datagram);
	tcase_add_loop_test(tests, ambiguous_pieces_drop_the_whole_datagram, 0, COUNT(refusals));
	tcase_add_test(tests, one_datagram_too_many_evicts_only_the_oldest);
	tcase_add_test(tests, an_old_piece_joins_no_new_datagram);
}
