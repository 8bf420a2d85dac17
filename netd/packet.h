/* IP packets and TCP segments of both families: reading, writing and checksums. All of it is pure.
 */
#pragma once

#include "common/addr.h"
#include "common/buf.h"

#define ARP_SIZE 28
#define IPV4_HEADER_SIZE 20
#define IPV6_HEADER_SIZE 40
#define IPV6_FRAGMENT_HEADER_SIZE 8
#define PACKET_HEADER_MAX (IPV6_HEADER_SIZE + IPV6_FRAGMENT_HEADER_SIZE)
#define PACKET_MAX 65535
/* The header of UDP, and of an ICMP message. */
#define DATAGRAM_HEADER_SIZE 8
#define SEGMENT_HEADER_SIZE 20
#define SEGMENT_HEADER_MAX 28
#define SEGMENT_CHECKSUM_AT 16

struct packet {
	struct addr source, destination;
	uint8_t protocol;
	bool offloaded; /* the link vouches for the payload, whose checksum may be unfinished */
	bool dont_fragment;
	bool more_fragments;
	uint16_t offset; /* of a fragment, in bytes */
	uint32_t id;
	struct reader payload;
};

struct segment {
	uint16_t source_port, destination_port;
	uint32_t seq, ack;
	uint8_t flags;
	uint16_t window;
	uint16_t mss; /* the options of a SYN; zero if absent */
	bool scaled;
	uint8_t scale;
	struct reader data;
};

/* Whether sequence number `a` comes after `b`. */
static inline bool seq_after(uint32_t a, uint32_t b)
{
	return (int32_t)(a - b) > 0;
}

static inline bool packet_is_fragment(const struct packet *packet)
{
	return packet->more_fragments || packet->offset;
}

/* Each borrows from its input, and returns 0 or -EBADMSG. Only IPv4's header is summed. */
int packet_parse(uint16_t ethertype, struct reader bytes, struct packet *out);
int segment_parse(struct reader bytes, struct segment *out);

/* Without options or a fragment header. */
size_t packet_header_size(const struct addr *addr);
/* ICMP or ICMPv6, whichever belongs to the address. */
uint8_t packet_icmp_protocol(const struct addr *addr);

/* Writes the IP header for packet->payload.len bytes, and returns its length. */
size_t packet_write_header(const struct packet *packet, uint8_t out[PACKET_HEADER_MAX]);

/* Writes the header, without a checksum, so that it ends at `data`. Returns where it starts. */
uint8_t *segment_write_header(const struct segment *segment, uint8_t *data);

/* Whether a TCP or UDP checksum covers the addresses alone, as when it is left to a device. */
bool packet_is_unfinished(const struct packet *packet);

/* Whether the checksum of a TCP, UDP or ICMP payload is right. */
bool packet_verify(const struct packet *packet);

/*
 * Makes `message` the packet's payload and sets its checksum; only begins it if offloaded. Any
 * `tail` counts as the rest of an even message, so that the payload then has only a length.
 */
void packet_seal(struct packet *packet, uint8_t *message, size_t len, struct reader tail);

/* Adds to a one's complement sum in the machine's byte order. Only the last part may be odd. */
uint16_t checksum_add(uint32_t sum, const void *data, size_t len);
