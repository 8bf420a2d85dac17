/*
 * Distrusts the guest. Each handler returns 0, or an error that says why the frame was dropped:
 * -EBADMSG malformed, -EPERM spoofed, -EPROTONOSUPPORT not carried, -ENOBUFS no room.
 */
#include "netd/input.h"

#include <errno.h>
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

#include "netd/datagram.h"
#include "netd/dhcp.h"
#include "netd/dns.h"
#include "netd/neighbour.h"
#include "netd/origin.h"
#include "netd/output.h"
#include "netd/tcp.h"

bool input_is_guest(const struct netd *netd, const struct addr *addr)
{
	const struct family *family = netd_family(netd, addr);

	if (!family->offered || addr_equal(addr, &family->gateway))
		return false;
	return addr_in_prefix(addr, &family->guest, addr_is_ipv4(addr) ? 128 : 64);
}

/* Sources that a guest needs in order to configure itself, and that go no further than netd. */
static bool is_local(const struct addr *addr)
{
	static const uint8_t zeros[sizeof(*addr)];

	if (addr_is_ipv4(addr))
		return memcmp(addr_ipv4(addr), zeros, 4) == 0;
	return memcmp(addr, zeros, sizeof(zeros)) == 0 ||
	       addr_in_prefix(addr, &neighbour_router, 64);
}

static int take_udp(struct netd *netd, const struct packet *packet)
{
	struct reader data = packet->payload;
	struct flow_key key = { .protocol = PROTOCOL__UDP,
				.guest.addr = packet->source,
				.remote.addr = packet->destination };

	key.guest.port = reader_u16(&data);
	key.remote.port = reader_u16(&data);
	uint16_t len = reader_u16(&data);
	reader_u16(&data);
	if (reader_failed(data) || len != packet->payload.len || !key.remote.port)
		return -EBADMSG;
	if (dhcp_is_for_us(netd, &key.remote))
		return dhcp_input(netd, data);
	if (is_local(&packet->source))
		return -EPROTONOSUPPORT;
	/* A peer of a published port may itself be on port 53. */
	if (key.remote.port == DNS_PORT && !flow_find(netd, &key))
		return dns_input(netd, &key, data);
	return datagram_input(netd, &key, data, packet->dont_fragment);
}

static void answer_echo(struct netd *netd, const struct packet *request, uint8_t type)
{
	AUTO_BUF struct buf reply = { 0 };

	buf_add(&reply, request->payload.data, request->payload.len);
	reply.data[0] = type;
	output_icmp(netd, &request->destination, &request->source, reply.data, reply.len);
}

static int take_icmp(struct netd *netd, const struct packet *packet)
{
	bool ipv4 = addr_is_ipv4(&packet->source);
	struct reader message = packet->payload;
	uint8_t type = reader_u8(&message);
	struct flow_key key = { .protocol = PROTOCOL__ICMP,
				.guest.addr = packet->source,
				.remote.addr = packet->destination };

	reader_take(&message, 3);
	key.guest.port = reader_u16(&message);
	reader_u16(&message);
	if (reader_failed(message))
		return -EBADMSG;
	if (type != (ipv4 ? ICMP_ECHO : ICMP6_ECHO_REQUEST))
		return ipv4 ? -EPROTONOSUPPORT : neighbour_input_ndp(netd, packet);
	if (neighbour_is_gateway(netd, &packet->destination)) {
		answer_echo(netd, packet, ipv4 ? ICMP_ECHOREPLY : ICMP6_ECHO_REPLY);
		return 0;
	}
	if (is_local(&packet->source))
		return -EPROTONOSUPPORT;
	return datagram_input(netd, &key, packet->payload, packet->dont_fragment);
}

static int take_transport(struct netd *netd, const struct packet *packet)
{
	bool icmp = packet->protocol == packet_icmp_protocol(&packet->source);

	if (!icmp && packet->protocol != IPPROTO_TCP && packet->protocol != IPPROTO_UDP)
		return -EPROTONOSUPPORT;
	if (!packet_verify(packet))
		return -EBADMSG;
	if (icmp)
		return take_icmp(netd, packet);
	if (packet->protocol == IPPROTO_UDP)
		return take_udp(netd, packet);
	return is_local(&packet->source) ? -EPROTONOSUPPORT : tcp_input(netd, packet);
}

/* A guest that was never told the MTU assumes Ethernet's. */
static bool is_oversized(const struct netd *netd, const struct packet *packet)
{
	return packet_header_size(&packet->source) + packet->payload.len >
	       MAX(netd->interface.mtu, ETHERMTU);
}

static int take_ip(struct netd *netd, const struct frame *frame, const struct ether_header *ether,
		   struct reader bytes)
{
	struct packet packet;

	if (packet_parse(ntohs(ether->ether_type), bytes, &packet))
		return -EBADMSG;
	/* libkrun lets its guest use offloads, and drops the header that says so. */
	packet.offloaded = frame->offloaded || packet_is_unfinished(&packet);
	if (is_oversized(netd, &packet) && !packet.offloaded)
		return -EBADMSG;
	if (!netd_family(netd, &packet.source)->offered)
		return -EPROTONOSUPPORT;
	if (!input_is_guest(netd, &packet.source) && !is_local(&packet.source))
		return -EPERM;
	neighbour_learn(netd, ether->ether_shost, &packet.source);
	if (packet_is_fragment(&packet)) {
		/* The last datagram that was put together is about to go. */
		origins_write_out();
		int err = fragments_add(&netd->fragments, &packet, now_ms());

		if (err)
			return err == -EAGAIN ? 0 : err;
	}
	return take_transport(netd, &packet);
}

static int take_frame(struct netd *netd, const struct frame *frame)
{
	struct reader bytes = frame->bytes;
	struct ether_header ether;

	reader_copy(&bytes, &ether, sizeof(ether));
	if (reader_failed(bytes) || ether.ether_shost[0] & 1)
		return -EBADMSG;
	switch (ntohs(ether.ether_type)) {
	case ETHERTYPE_IP:
	case ETHERTYPE_IPV6:
		return take_ip(netd, frame, &ether, bytes);
	case ETHERTYPE_ARP:
		return neighbour_input_arp(netd, ether.ether_shost, bytes);
	default:
		return -EPROTONOSUPPORT;
	}
}

void input_frame(void *arg, const struct frame *frame)
{
	struct netd *netd = arg;
	int err = take_frame(netd, frame);

	if (err == -EBADMSG)
		counts_add(&netd->counts, COUNT_MALFORMED, 1);
	else if (err == -EPERM)
		counts_add(&netd->counts, COUNT_SPOOFED, 1);
	else if (err == -ENOBUFS)
		counts_add(&netd->counts, COUNT_OVERFLOWED, 1);
	else if (err)
		counts_add(&netd->counts, COUNT_UNSUPPORTED, 1);
}
