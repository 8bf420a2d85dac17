#include <net/ethernet.h>

#include "common/buf.h"
#include "netd/framing.h"
#include "netd/packet.h"
#include "tests/unit/unit.h"

/* Noise, but for the fields that give a frame's kind and length. */
static void add_frame(struct buf *stream, uint64_t *seed)
{
	static const uint16_t kinds[] = { ETHERTYPE_ARP, ETHERTYPE_IP, ETHERTYPE_IPV6 };
	uint16_t kind = kinds[unit_random(seed, COUNT(kinds))];
	size_t packet = kind == ETHERTYPE_ARP ? 28 : 40 + unit_random(seed, 2) * 700;
	size_t least = unit_random(seed, 2) ? ETH_ZLEN : 0;
	size_t len = MAX(ETHER_HDR_LEN + packet, least);

	buf_add_uint(stream, len, FRAMING_PREFIX_SIZE);
	for (size_t i = 0; i < len; i++)
		buf_add_uint(stream, unit_random(seed, 256), 1);
	uint8_t *header = put_u16(stream->data + stream->len - len + 2 * ETHER_ADDR_LEN, kind);
	if (kind == ETHERTYPE_IP)
		put_u16(header + 2, packet);
	if (kind == ETHERTYPE_IPV6)
		put_u16(header + 4, packet - IPV6_HEADER_SIZE);
}

START_TEST(the_next_frame_is_found_from_anywhere_in_the_one_before)
{
	uint64_t seed = _i;
	AUTO_BUF struct buf bytes = { 0 };

	add_frame(&bytes, &seed);
	size_t second = bytes.len;
	add_frame(&bytes, &seed);
	for (size_t start = 1; start <= second; start++) {
		size_t end = start + unit_random(&seed, bytes.len - start);
		struct reader stream = reader_of(bytes.data + start, end - start);

		ck_assert(framing_seek(&stream) == (end >= second + FRAMING_SEEK_SIZE));
		stream.len += bytes.len - end;
		ck_assert(framing_seek(&stream) && stream.data == bytes.data + second);
	}
}
END_TEST

START_TEST(whole_frames_are_one_at_least_and_never_a_part)
{
	struct reader stream = reader_of("\0\0\0\2ab\0\0\0\1c\0\0\0\2d", 16);

	ck_assert_uint_eq(framing_whole(stream, 0), 6);
	ck_assert_uint_eq(framing_whole(stream, 10), 6);
	ck_assert_uint_eq(framing_whole(stream, SIZE_MAX), 11);
	ck_assert_uint_eq(framing_whole(reader_of(stream.data, 5), SIZE_MAX), 0);
}
END_TEST

void unit_add_tests(TCase *tests)
{
	tcase_add_loop_test(tests, the_next_frame_is_found_from_anywhere_in_the_one_before, 1, 20);
	tcase_add_test(tests, whole_frames_are_one_at_least_and_never_a_part);
}
