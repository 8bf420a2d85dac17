/* Packets and segments: what is written reads back, and what is damaged does not. */
#include <errno.h>
#include <net/ethernet.h>
#include <netinet/tcp.h>

#include "netd/packet.h"
#include "tests/unit/unit.h"

#define ROUNDS 2000
#define DATA_MAX 2000

struct sample {
	struct packet packet;
	struct segment segment;
	uint16_t ethertype;
	uint8_t bytes[PACKET_HEADER_MAX + SEGMENT_HEADER_MAX + DATA_MAX];
	size_t len;
};

static void fill(uint64_t *seed, uint8_t *bytes, size_t len)
{
	for (size_t i = 0; i < len; i++)
		bytes[i] = unit_random(seed, 256);
}

static struct addr random_address(uint64_t *seed, bool ipv4)
{
	struct addr addr = { 0 };

	fill(seed, addr.bytes, sizeof(addr.bytes));
	return ipv4 ? addr_from_ipv4(addr.bytes) : addr;
}

static void make_sample(uint64_t *seed, struct sample *out)
{
	uint8_t message[SEGMENT_HEADER_MAX + DATA_MAX], *data = message + SEGMENT_HEADER_MAX;
	bool ipv4 = unit_random(seed, 2), syn = unit_random(seed, 2);

	out->ethertype = ipv4 ? ETHERTYPE_IP : ETHERTYPE_IPV6;
	out->packet = (struct packet){ .protocol = IPPROTO_TCP };
	out->packet.source = random_address(seed, ipv4);
	out->packet.destination = random_address(seed, ipv4);
	out->segment = (struct segment){ .flags = syn ? TH_SYN : TH_ACK, .scaled = syn };
	out->segment.seq = unit_random(seed, UINT32_MAX);
	out->segment.window = unit_random(seed, 65536);
	out->segment.mss = syn ? 1 + unit_random(seed, 65535) : 0;
	out->segment.scale = syn ? unit_random(seed, 15) : 0;
	out->segment.data.len = unit_random(seed, DATA_MAX);
	fill(seed, data, out->segment.data.len);

	uint8_t *header = segment_write_header(&out->segment, data);
	size_t len = data - header + out->segment.data.len;
	packet_seal(&out->packet, header, len, reader_of(NULL, 0));
	out->len = packet_write_header(&out->packet, out->bytes);
	memcpy(out->bytes + out->len, header, len);
	out->len += len;
}

static int parse(const struct sample *sample, size_t len, struct packet *out)
{
	return packet_parse(sample->ethertype, reader_of(sample->bytes, len), out);
}

START_TEST(the_checksum_is_the_sum_of_big_endian_words)
{
	static uint8_t bytes[PACKET_MAX + 8];
	uint64_t seed = 1;

	fill(&seed, bytes, sizeof(bytes));
	for (int round = 0; round < ROUNDS; round++) {
		size_t len = unit_random(&seed, round % 20 ? 200 : PACKET_MAX + 1);
		const uint8_t *data = bytes + unit_random(&seed, 8);
		uint32_t sum = 0;

		for (size_t i = 0; i < len; i++) {
			sum += i % 2 ? data[i] : data[i] << 8;
			sum = (sum & 0xffff) + (sum >> 16);
		}
		ck_assert_uint_eq(ntohs(checksum_add(0, data, len)), sum);
	}
}
END_TEST

START_TEST(a_segment_reads_back_as_it_was_written)
{
	uint64_t seed = 2;
	struct sample sample;
	struct packet packet;
	struct segment segment;

	for (int round = 0; round < ROUNDS; round++) {
		make_sample(&seed, &sample);
		ck_assert_int_eq(parse(&sample, sample.len, &packet), 0);
		ck_assert(packet_verify(&packet));
		ck_assert(addr_equal(&packet.source, &sample.packet.source));
		ck_assert(addr_equal(&packet.destination, &sample.packet.destination));
		ck_assert_int_eq(segment_parse(packet.payload, &segment), 0);
		ck_assert(segment.seq == sample.segment.seq && segment.mss == sample.segment.mss &&
			  segment.window == sample.segment.window &&
			  segment.scale == sample.segment.scale &&
			  segment.data.len == sample.segment.data.len);
	}
}
END_TEST

START_TEST(a_truncated_packet_is_malformed)
{
	uint64_t seed = 3;
	struct sample sample;
	struct packet packet;

	for (int round = 0; round < ROUNDS; round++) {
		make_sample(&seed, &sample);
		size_t len = unit_random(&seed, round % 2 ? sample.len : IPV6_HEADER_SIZE);
		ck_assert_int_eq(parse(&sample, len, &packet), -EBADMSG);
	}
}
END_TEST

START_TEST(a_flipped_bit_in_the_payload_is_noticed)
{
	uint64_t seed = 4;
	struct sample sample;
	struct packet packet;

	for (int round = 0; round < ROUNDS; round++) {
		make_sample(&seed, &sample);
		size_t at = sample.len - 1 - unit_random(&seed, sample.packet.payload.len);
		sample.bytes[at] ^= 1 << unit_random(&seed, 8);
		ck_assert_int_eq(parse(&sample, sample.len, &packet), 0);
		ck_assert(!packet_verify(&packet));
	}
}
END_TEST

START_TEST(damaged_headers_never_yield_bytes_outside_the_packet)
{
	uint64_t seed = 5;
	struct sample sample;
	struct packet packet;
	struct segment segment;
	int parsed = 0;

	for (int round = 0; round < 5 * ROUNDS; round++) {
		make_sample(&seed, &sample);
		for (int i = 0; i < 4; i++)
			sample.bytes[unit_random(&seed, 68)] = unit_random(&seed, 256);
		if (parse(&sample, sample.len, &packet) || segment_parse(packet.payload, &segment))
			continue;
		parsed++;
		ck_assert(segment.data.data > sample.bytes &&
			  segment.data.data + segment.data.len <= sample.bytes + sample.len);
		ck_assert_uint_le(segment.scale, 14);
	}
	ck_assert_int_gt(parsed, ROUNDS);
}
END_TEST

START_TEST(an_unfinished_checksum_is_told_from_a_finished_one)
{
	uint8_t message[DATAGRAM_HEADER_SIZE + 1] = { [DATAGRAM_HEADER_SIZE] = 1 };
	struct packet packet = { .source = { { 0xfd, 1 } }, .protocol = IPPROTO_UDP };

	packet_seal(&packet, message, sizeof(message), reader_of(NULL, 0));
	ck_assert(!packet_is_unfinished(&packet));
	packet.offloaded = true;
	packet_seal(&packet, message, sizeof(message), reader_of(NULL, 0));
	ck_assert(packet_is_unfinished(&packet));
}
END_TEST

START_TEST(a_mapped_address_in_an_ipv6_packet_is_malformed)
{
	uint8_t bytes[IPV6_HEADER_SIZE] = { 0x60, [6] = IPPROTO_NONE, [24 + 10] = 0xff, 0xfe, 203 };
	struct packet packet;

	ck_assert_int_eq(packet_parse(ETHERTYPE_IPV6, reader_of(bytes, sizeof(bytes)), &packet), 0);
	bytes[24 + 11] = 0xff;
	ck_assert_int_eq(packet_parse(ETHERTYPE_IPV6, reader_of(bytes, sizeof(bytes)), &packet),
			 -EBADMSG);
}
END_TEST

void unit_add_tests(TCase *tests)
{
	tcase_add_test(tests, the_checksum_is_the_sum_of_big_endian_words);
	tcase_add_test(tests, a_segment_reads_back_as_it_was_written);
	tcase_add_test(tests, a_truncated_packet_is_malformed);
	tcase_add_test(tests, a_flipped_bit_in_the_payload_is_noticed);
	tcase_add_test(tests, damaged_headers_never_yield_bytes_outside_the_packet);
	tcase_add_test(tests, an_unfinished_checksum_is_told_from_a_finished_one);
	tcase_add_test(tests, a_mapped_address_in_an_ipv6_packet_is_malformed);
}
