#include "netd/output.h"

#include <errno.h>
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>

static const struct icmp_error {
	int error;
	uint8_t code4, type6, code6;
} icmp_errors[] = {
	{ ENETUNREACH, ICMP_NET_UNREACH, ICMP6_DST_UNREACH, ICMP6_DST_UNREACH_NOROUTE },
	{ EHOSTUNREACH, ICMP_HOST_UNREACH, ICMP6_DST_UNREACH, ICMP6_DST_UNREACH_ADDR },
	{ ETIMEDOUT, ICMP_HOST_UNREACH, ICMP6_DST_UNREACH, ICMP6_DST_UNREACH_ADDR },
	{ ECONNREFUSED, ICMP_PORT_UNREACH, ICMP6_DST_UNREACH, ICMP6_DST_UNREACH_NOPORT },
	{ EMSGSIZE, ICMP_FRAG_NEEDED, ICMP6_PACKET_TOO_BIG, 0 },
};

static void write_ethernet(const struct netd *netd, bool broadcast, uint16_t ethertype,
			   uint8_t *out)
{
	if (broadcast)
		memset(out, 0xff, ETHER_ADDR_LEN);
	else
		memcpy(out, &netd->guest.mac, ETHER_ADDR_LEN);
	out = mempcpy(out + ETHER_ADDR_LEN, &netd->interface.gateway_mac, ETHER_ADDR_LEN);
	put_u16(out, ethertype);
}

void output_frame(struct netd *netd, bool broadcast, uint16_t ethertype, struct reader body)
{
	uint8_t head[ETHER_HDR_LEN];

	write_ethernet(netd, broadcast, ethertype, head);
	link_send(netd->link, NULL, reader_of(head, sizeof(head)), body);
}

/* The payload is in two parts: a TCP `header`, which may be empty, and the rest. */
static void send_packet(struct netd *netd, const struct packet *packet,
			const struct virtio_net_hdr *offload, struct reader header,
			struct reader rest)
{
	bool ipv4 = addr_is_ipv4(&packet->destination);
	uint8_t head[ETHER_HDR_LEN + PACKET_HEADER_MAX + SEGMENT_HEADER_MAX];
	size_t len = ETHER_HDR_LEN + packet_write_header(packet, head + ETHER_HDR_LEN);

	write_ethernet(netd, packet->destination.bytes[ipv4 ? 12 : 0] == 0xff,
		       ipv4 ? ETHERTYPE_IP : ETHERTYPE_IPV6, head);
	memcpy(head + len, header.data, header.len);
	link_send(netd->link, offload, reader_of(head, len + header.len), rest);
}

static void send_message(struct netd *netd, struct packet packet, uint8_t *message, size_t len)
{
	bool ipv4 = addr_is_ipv4(&packet.source);
	size_t room = netd->interface.mtu - packet_header_size(&packet.source);
	struct reader rest = reader_of(message, len);

	/* The gateway's IPv4 address may stand for the host's IPv6 loopback, which carries more. */
	if (len > PACKET_MAX - (ipv4 ? IPV4_HEADER_SIZE : 0))
		return;
	packet.id = netd->packet_id++;
	packet_seal(&packet, message, len, reader_of(NULL, 0));
	if (len > room)
		room = (room - (ipv4 ? 0 : IPV6_FRAGMENT_HEADER_SIZE)) & ~(size_t)7;
	while (rest.len) {
		packet.offset = len - rest.len;
		packet.payload = reader_take(&rest, MIN(rest.len, room));
		packet.more_fragments = rest.len;
		send_packet(netd, &packet, NULL, reader_of_text(""), packet.payload);
	}
}

void output_icmp(struct netd *netd, const struct addr *from, const struct addr *to,
		 uint8_t *message, size_t len)
{
	struct packet packet = { .source = *from,
				 .destination = *to,
				 .protocol = packet_icmp_protocol(to) };

	send_message(netd, packet, message, len);
}

static struct packet packet_for(const struct flow_key *key, uint8_t protocol)
{
	return (struct packet){ .source = key->remote.addr,
				.destination = key->guest.addr,
				.protocol = protocol };
}

void output_udp(struct netd *netd, const struct flow_key *key, uint8_t *data, size_t len)
{
	uint8_t *header = data - DATAGRAM_HEADER_SIZE;

	len += DATAGRAM_HEADER_SIZE;
	put_u16(put_u16(put_u16(header, key->remote.port), key->guest.port), len);
	send_message(netd, packet_for(key, IPPROTO_UDP), header, len);
}

static void send_segment(struct netd *netd, const struct flow_key *key,
			 const struct segment *segment, size_t mss)
{
	struct packet packet = packet_for(key, IPPROTO_TCP);
	uint8_t space[SEGMENT_HEADER_MAX];
	uint8_t *header = segment_write_header(segment, space + sizeof(space));
	size_t header_len = space + sizeof(space) - header;
	struct virtio_net_hdr offload = {
		.flags = VIRTIO_NET_HDR_F_NEEDS_CSUM,
		.csum_start = ETHER_HDR_LEN + packet_header_size(&packet.source),
		.csum_offset = SEGMENT_CHECKSUM_AT,
	};

	if (segment->data.len > mss) {
		offload.gso_type = addr_is_ipv4(&packet.source) ? VIRTIO_NET_HDR_GSO_TCPV4
								: VIRTIO_NET_HDR_GSO_TCPV6;
		offload.gso_size = mss;
		offload.hdr_len = offload.csum_start + header_len;
	}
	/* A guest merges the segments that it receives only if these count up. */
	packet.id = netd->packet_id++;
	packet.offloaded = link_has_offloads(netd->link);
	packet_seal(&packet, header, header_len, segment->data);
	send_packet(netd, &packet, &offload, reader_of(header, header_len), segment->data);
}

void output_tcp(struct netd *netd, const struct flow_key *key, struct segment segment, size_t mss)
{
	size_t most = link_has_offloads(netd->link) ? output_frame_data(mss) : mss;

	segment.source_port = key->remote.port;
	segment.destination_port = key->guest.port;
	while (segment.data.len > most) {
		struct segment piece = segment;

		piece.flags = TH_ACK;
		piece.data = reader_take(&segment.data, most);
		send_segment(netd, key, &piece, mss);
		segment.seq += most;
	}
	send_segment(netd, key, &segment, mss);
}

void output_tcp_control(struct netd *netd, const struct flow_key *key, struct segment segment)
{
	output_tcp(netd, key, segment, 1);
}

/* The start of the packet that an error is about, which is enough to find its socket. */
static uint8_t *write_quote(const struct flow_key *key, uint32_t second_word, uint8_t *out)
{
	struct packet packet = { .source = key->guest.addr,
				 .destination = key->remote.addr,
				 .payload.len = DATAGRAM_HEADER_SIZE };
	uint32_t first_word = (uint32_t)key->guest.port << 16 | key->remote.port;

	packet.protocol = key->protocol == PROTOCOL__TCP ? IPPROTO_TCP : IPPROTO_UDP;
	if (key->protocol == PROTOCOL__ICMP) {
		packet.protocol = packet_icmp_protocol(&packet.source);
		first_word = (addr_is_ipv4(&packet.source) ? ICMP_ECHO : ICMP6_ECHO_REQUEST + 0U)
			     << 24;
	}
	out += packet_write_header(&packet, out);
	return put_u32(put_u32(out, first_word), second_word);
}

void output_error(struct netd *netd, const struct flow_key *key, int error, uint32_t quote,
		  unsigned mtu)
{
	uint8_t message[DATAGRAM_HEADER_SIZE + PACKET_HEADER_MAX + DATAGRAM_HEADER_SIZE];
	const struct addr *guest = &key->guest.addr;
	const struct icmp_error *kind = icmp_errors;

	while (kind->error != error)
		if (++kind == icmp_errors + COUNT(icmp_errors))
			return;
	message[0] = addr_is_ipv4(guest) ? ICMP_DEST_UNREACH : kind->type6;
	message[1] = addr_is_ipv4(guest) ? kind->code4 : kind->code6;
	const uint8_t *end = write_quote(key, quote, put_u32(message + 4, mtu));
	output_icmp(netd,
		    error == ECONNREFUSED ? &key->remote.addr : &netd_family(netd, guest)->gateway,
		    guest, message, end - message);
}
