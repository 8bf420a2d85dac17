/* Distrusts every byte: the guest wrote it. */
#include "netd/packet.h"

#include <errno.h>
#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>

#include "common/util.h"

/* Neighbour discovery accepts no other. */
#define HOP_LIMIT_LOCAL 255
#define HOP_LIMIT 64
#define IPV4_CHECKSUM_AT 10
#define UDP_CHECKSUM_AT 6
#define ICMP_CHECKSUM_AT 2
#define WINDOW_SCALE_MAX 14

typedef uint64_t lanes __attribute__((vector_size(32)));

#ifdef __x86_64__
__attribute__((target_clones("avx2", "default")))
#endif
uint16_t
checksum_add(uint32_t sum, const void *data, size_t len)
{
	const uint8_t *next = data;
	lanes low = { 0 }, high = { 0 };
	uint32_t word;

	for (lanes a, b; len >= 2 * sizeof(a); next += 2 * sizeof(a), len -= 2 * sizeof(a)) {
		memcpy(&a, next, sizeof(a));
		memcpy(&b, next + sizeof(a), sizeof(b));
		low += (a & UINT32_MAX) + (b & UINT32_MAX);
		high += (a >> 32) + (b >> 32);
	}
	uint64_t total =
		sum + low[0] + low[1] + low[2] + low[3] + high[0] + high[1] + high[2] + high[3];
	for (; len >= sizeof(word); next += sizeof(word), len -= sizeof(word)) {
		memcpy(&word, next, sizeof(word));
		total += word;
	}
	word = 0;
	if (len)
		memcpy(&word, next, len);
	for (total += word; total > UINT16_MAX;)
		total = (total & UINT16_MAX) + (total >> 16);
	return total;
}

static int parse_ipv4(struct reader bytes, struct packet *out)
{
	struct reader peek = bytes;
	uint8_t first = reader_u8(&peek);
	size_t header_len = 4 * (size_t)(first & 15);
	struct reader header = reader_take(&bytes, header_len);

	if (first >> 4 != 4 || header.len < IPV4_HEADER_SIZE ||
	    checksum_add(0, header.data, header.len) != UINT16_MAX)
		return -EBADMSG;
	reader_u16(&header);
	out->payload = reader_take(&bytes, reader_u16(&header) - header_len);
	out->id = reader_u16(&header);
	uint16_t fragment = reader_u16(&header);
	out->dont_fragment = fragment & IP_DF;
	out->more_fragments = fragment & IP_MF;
	out->offset = 8 * (fragment & IP_OFFMASK);
	reader_u8(&header);
	out->protocol = reader_u8(&header);
	reader_u16(&header);
	out->source = addr_from_ipv4(reader_take(&header, 4).data);
	out->destination = addr_from_ipv4(reader_take(&header, 4).data);
	return reader_failed(out->payload) ? -EBADMSG : 0;
}

static void parse_extensions(struct packet *packet)
{
	struct reader *rest = &packet->payload;

	while (!reader_failed(*rest) &&
	       (packet->protocol == IPPROTO_HOPOPTS || packet->protocol == IPPROTO_DSTOPTS)) {
		packet->protocol = reader_u8(rest);
		reader_take(rest, 8 * reader_u8(rest) + 6);
	}
	packet->dont_fragment = packet->protocol != IPPROTO_FRAGMENT;
	if (packet->dont_fragment)
		return;
	packet->protocol = reader_u8(rest);
	reader_u8(rest);
	uint16_t fragment = reader_u16(rest);
	packet->offset = fragment & ~7;
	packet->more_fragments = fragment & 1;
	packet->id = reader_u32(rest);
}

static int parse_ipv6(struct reader bytes, struct packet *out)
{
	uint32_t first = reader_u32(&bytes);
	uint16_t len = reader_u16(&bytes);

	out->protocol = reader_u8(&bytes);
	reader_u8(&bytes);
	reader_copy(&bytes, &out->source, sizeof(out->source));
	reader_copy(&bytes, &out->destination, sizeof(out->destination));
	out->payload = reader_take(&bytes, len);
	parse_extensions(out);
	/* Further on, a mapped address would pass for IPv4. */
	if (addr_is_ipv4(&out->source) || addr_is_ipv4(&out->destination))
		return -EBADMSG;
	return first >> 28 != 6 || reader_failed(out->payload) ? -EBADMSG : 0;
}

int packet_parse(uint16_t ethertype, struct reader bytes, struct packet *out)
{
	*out = (struct packet){ 0 };
	return ethertype == ETHERTYPE_IP ? parse_ipv4(bytes, out) : parse_ipv6(bytes, out);
}

static int parse_options(struct reader options, struct segment *out)
{
	for (uint8_t kind; options.len && (kind = reader_u8(&options)) != TCPOPT_EOL;) {
		if (kind == TCPOPT_NOP)
			continue;
		struct reader value = reader_take(&options, reader_u8(&options) - (size_t)2);

		if (kind == TCPOPT_MAXSEG)
			out->mss = reader_u16(&value);
		if (kind == TCPOPT_WINDOW) {
			uint8_t scale = reader_u8(&value);

			out->scaled = true;
			out->scale = MIN(scale, WINDOW_SCALE_MAX);
		}
	}
	return reader_failed(options) ? -EBADMSG : 0;
}

int segment_parse(struct reader bytes, struct segment *out)
{
	*out = (struct segment){ .source_port = reader_u16(&bytes) };
	out->destination_port = reader_u16(&bytes);
	out->seq = reader_u32(&bytes);
	out->ack = reader_u32(&bytes);
	size_t header_len = 4 * (size_t)(reader_u8(&bytes) >> 4);
	out->flags = reader_u8(&bytes) & (TH_FIN | TH_SYN | TH_RST | TH_PUSH | TH_ACK);
	out->window = reader_u16(&bytes);
	reader_u32(&bytes);
	struct reader options = reader_take(&bytes, header_len - SEGMENT_HEADER_SIZE);
	out->data = bytes;
	if (reader_failed(bytes))
		return -EBADMSG;
	return out->flags & TH_SYN ? parse_options(options, out) : 0;
}

size_t packet_header_size(const struct addr *addr)
{
	return addr_is_ipv4(addr) ? IPV4_HEADER_SIZE : IPV6_HEADER_SIZE;
}

uint8_t packet_icmp_protocol(const struct addr *addr)
{
	return addr_is_ipv4(addr) ? IPPROTO_ICMP : IPPROTO_ICMPV6;
}

static size_t write_ipv4(const struct packet *packet, uint8_t *out)
{
	uint8_t *at = put_u16(out, 0x4500);

	at = put_u16(at, IPV4_HEADER_SIZE + packet->payload.len);
	at = put_u16(at, packet->id);
	at = put_u16(at, packet->offset / 8 | (packet->more_fragments ? IP_MF : 0));
	*at++ = HOP_LIMIT;
	*at++ = packet->protocol;
	at = put_u16(at, 0);
	at = mempcpy(at, addr_ipv4(&packet->source), 4);
	memcpy(at, addr_ipv4(&packet->destination), 4);
	uint16_t sum = ~checksum_add(0, out, IPV4_HEADER_SIZE);
	memcpy(out + IPV4_CHECKSUM_AT, &sum, sizeof(sum));
	return IPV4_HEADER_SIZE;
}

static size_t write_ipv6(const struct packet *packet, uint8_t *out)
{
	bool fragment = packet_is_fragment(packet);
	uint8_t *at = put_u32(out, 6U << 28);

	at = put_u16(at, packet->payload.len + (fragment ? IPV6_FRAGMENT_HEADER_SIZE : 0));
	*at++ = fragment ? IPPROTO_FRAGMENT : packet->protocol;
	*at++ = packet->protocol == IPPROTO_ICMPV6 ? HOP_LIMIT_LOCAL : HOP_LIMIT;
	at = mempcpy(at, &packet->source, sizeof(packet->source));
	at = mempcpy(at, &packet->destination, sizeof(packet->destination));
	if (fragment) {
		at = put_u16(at, packet->protocol << 8);
		at = put_u16(at, packet->offset | packet->more_fragments);
		at = put_u32(at, packet->id);
	}
	return at - out;
}

size_t packet_write_header(const struct packet *packet, uint8_t out[PACKET_HEADER_MAX])
{
	return addr_is_ipv4(&packet->source) ? write_ipv4(packet, out) : write_ipv6(packet, out);
}

uint8_t *segment_write_header(const struct segment *segment, uint8_t *data)
{
	size_t len = SEGMENT_HEADER_SIZE + (segment->mss ? 4 : 0) + (segment->scaled ? 4 : 0);
	uint8_t *at = put_u16(data - len, segment->source_port);

	at = put_u16(at, segment->destination_port);
	at = put_u32(at, segment->seq);
	at = put_u32(at, segment->ack);
	at = put_u16(at, len / 4 << 12 | segment->flags);
	at = put_u16(at, segment->window);
	at = put_u32(at, 0);
	if (segment->mss)
		at = put_u32(at, TCPOPT_MAXSEG << 24 | TCPOLEN_MAXSEG << 16 | segment->mss);
	if (segment->scaled)
		put_u32(at, TCPOPT_NOP << 24 | TCPOPT_WINDOW << 16 | TCPOLEN_WINDOW << 8 |
				    segment->scale);
	return data - len;
}

/* The 0xffff in a mapped address adds nothing to a one's complement sum. */
static uint16_t pseudo_header_sum(const struct packet *packet)
{
	if (packet->protocol == IPPROTO_ICMP)
		return 0;
	uint32_t sum = htons(packet->protocol) + htons(packet->payload.len);

	sum = checksum_add(sum, &packet->source, sizeof(packet->source));
	return checksum_add(sum, &packet->destination, sizeof(packet->destination));
}

static size_t checksum_at(const struct packet *packet)
{
	if (packet->protocol == IPPROTO_TCP)
		return SEGMENT_CHECKSUM_AT;
	return packet->protocol == IPPROTO_UDP ? UDP_CHECKSUM_AT : ICMP_CHECKSUM_AT;
}

static struct reader checksum_field(const struct packet *packet)
{
	struct reader payload = packet->payload;

	reader_take(&payload, checksum_at(packet));
	return reader_take(&payload, sizeof(uint16_t));
}

bool packet_is_unfinished(const struct packet *packet)
{
	struct reader field = checksum_field(packet);

	return (packet->protocol == IPPROTO_TCP || packet->protocol == IPPROTO_UDP) &&
	       !packet_is_fragment(packet) &&
	       reader_u16(&field) == ntohs(pseudo_header_sum(packet));
}

bool packet_verify(const struct packet *packet)
{
	struct reader field = checksum_field(packet);
	bool absent = reader_u16(&field) == 0 && packet->protocol == IPPROTO_UDP;

	if (reader_failed(field))
		return false;
	if (packet->offloaded || (absent && addr_is_ipv4(&packet->source)))
		return true;
	return checksum_add(pseudo_header_sum(packet), packet->payload.data, packet->payload.len) ==
	       UINT16_MAX;
}

void packet_seal(struct packet *packet, uint8_t *message, size_t len, struct reader tail)
{
	uint8_t *field = message + checksum_at(packet);

	packet->payload = reader_of(tail.len ? NULL : message, len + tail.len);
	uint16_t sum = pseudo_header_sum(packet);
	if (!packet->offloaded) {
		put_u16(field, 0);
		sum = ~checksum_add(checksum_add(sum, message, len), tail.data, tail.len);
		if (!sum && packet->protocol == IPPROTO_UDP)
			sum = UINT16_MAX;
	}
	memcpy(field, &sum, sizeof(sum));
}
