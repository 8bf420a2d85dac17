/* Distrusts the guest. Answers for the gateway alone, so the guest's own addresses seem free. */
#include "netd/neighbour.h"

#include <errno.h>
#include <net/if_arp.h>
#include <netinet/icmp6.h>

#include "common/timer.h"
#include "netd/input.h"
#include "netd/output.h"

/* A route expires, and guests do not solicit again; this is the longest life it can have. */
#define ROUTER_LIFE_S UINT16_MAX
#define ADVERTISE_MS (ROUTER_LIFE_S / 4 * 1000)
#define FOREVER UINT32_MAX
#define ND_OPT_RECURSIVE_DNS 25
#define NDP_MESSAGE_MAX 128

const struct addr neighbour_router = { { 0xfe, 0x80, [15] = 1 } };
static const struct addr all_nodes = { { 0xff, 0x02, [15] = 1 } };
static const uint8_t arp_for_ipv4[] = { 0, ARPHRD_ETHER, 8, 0, ETHER_ADDR_LEN, 4 };

bool neighbour_is_gateway(const struct netd *netd, const struct addr *addr)
{
	return addr_equal(addr, &netd_family(netd, addr)->gateway) ||
	       addr_equal(addr, &neighbour_router);
}

/* The configured address wins once it has been seen; until then, the latest. */
static void learn_ipv6(struct netd *netd, const struct addr *addr)
{
	struct guest *guest = &netd->guest;

	if (addr_is_ipv4(addr) || !input_is_guest(netd, addr) ||
	    (guest->ipv6_learned && addr_equal(&guest->ipv6, &netd->interface.ipv6.guest)))
		return;
	guest->ipv6 = *addr;
	guest->ipv6_learned = true;
}

void neighbour_learn(struct netd *netd, const uint8_t *mac, const struct addr *source)
{
	memcpy(&netd->guest.mac, mac, ETHER_ADDR_LEN);
	netd->guest.mac_learned = true;
	learn_ipv6(netd, source);
}

static void send_arp(struct netd *netd, uint16_t operation, const struct addr *target)
{
	uint8_t message[sizeof(arp_for_ipv4) + 2 + 2 * (ETHER_ADDR_LEN + 4)];
	uint8_t *at = put_u16(mempcpy(message, arp_for_ipv4, sizeof(arp_for_ipv4)), operation);

	at = mempcpy(at, &netd->interface.gateway_mac, ETHER_ADDR_LEN);
	at = mempcpy(at, addr_ipv4(&netd->interface.ipv4.gateway), 4);
	at = mempcpy(at, &netd->guest.mac, ETHER_ADDR_LEN);
	memcpy(at, addr_ipv4(target), 4);
	output_frame(netd, operation == ARPOP_REQUEST, ETHERTYPE_ARP,
		     reader_of(message, sizeof(message)));
}

int neighbour_input_arp(struct netd *netd, const uint8_t *mac, struct reader message)
{
	struct reader kind = reader_take(&message, sizeof(arp_for_ipv4));
	uint16_t operation = reader_u16(&message);

	reader_take(&message, ETHER_ADDR_LEN);
	struct reader from = reader_take(&message, 4);
	reader_take(&message, ETHER_ADDR_LEN);
	struct reader to = reader_take(&message, 4);
	if (reader_failed(message) || memcmp(kind.data, arp_for_ipv4, kind.len) != 0)
		return -EBADMSG;
	if (!netd->interface.ipv4.offered)
		return -EPROTONOSUPPORT;

	struct addr sender = addr_from_ipv4(from.data), target = addr_from_ipv4(to.data);
	/* From 0.0.0.0 comes a probe for whether the guest's address is free. */
	if (!input_is_guest(netd, &sender))
		return reader_u32(&from) ? -EPERM : 0;
	neighbour_learn(netd, mac, &sender);
	if (operation == ARPOP_REQUEST && neighbour_is_gateway(netd, &target))
		send_arp(netd, ARPOP_REPLY, &sender);
	return 0;
}

/* An option's type, its length in units of 8 bytes, and its first two bytes. */
static uint8_t *put_option(uint8_t *out, uint8_t type, uint8_t units, uint16_t first)
{
	return put_u16(put_u16(out, type << 8 | units), first);
}

static uint8_t *put_gateway_mac(const struct netd *netd, uint8_t *out, uint8_t type)
{
	return mempcpy(put_u16(out, type << 8 | 1), &netd->interface.gateway_mac, ETHER_ADDR_LEN);
}

/* A solicitation or an advertisement, which have one layout. */
static void send_neighbour(struct netd *netd, uint8_t type, const struct addr *target,
			   const struct addr *to)
{
	bool asking = type == ND_NEIGHBOR_SOLICIT;
	uint8_t message[NDP_MESSAGE_MAX] = { type };
	uint32_t flags = ND_NA_FLAG_ROUTER | ND_NA_FLAG_OVERRIDE;

	if (!addr_equal(to, &all_nodes))
		flags |= ND_NA_FLAG_SOLICITED;
	uint8_t *at = put_u32(message + 4, asking ? 0 : ntohl(flags));
	at = mempcpy(at, target, sizeof(*target));
	at = put_gateway_mac(netd, at, asking ? ND_OPT_SOURCE_LINKADDR : ND_OPT_TARGET_LINKADDR);
	output_icmp(netd, asking ? &netd->interface.ipv6.gateway : target, to, message,
		    at - message);
}

static void advertise_router(struct netd *netd)
{
	const struct family *ipv6 = &netd->interface.ipv6;
	uint8_t message[NDP_MESSAGE_MAX] = { ND_ROUTER_ADVERT };
	/* The hop limit, the flags and the two timers are left to the guest. */
	uint8_t *at = put_u16(message + 6, ROUTER_LIFE_S) + 8;

	at = put_gateway_mac(netd, at, ND_OPT_SOURCE_LINKADDR);
	at = put_u32(put_option(at, ND_OPT_MTU, 1, 0), netd->interface.mtu);
	at = put_option(at, ND_OPT_PREFIX_INFORMATION, 4,
			64 << 8 | ND_OPT_PI_FLAG_ONLINK | ND_OPT_PI_FLAG_AUTO);
	at = put_u32(put_u32(at, FOREVER), FOREVER) + 4;
	at = (uint8_t *)mempcpy(at, &ipv6->guest, 8) + 8;
	at = put_u32(put_option(at, ND_OPT_RECURSIVE_DNS, 3, 0), FOREVER);
	at = mempcpy(at, &ipv6->gateway, sizeof(ipv6->gateway));
	output_icmp(netd, &neighbour_router, &all_nodes, message, at - message);
}

int neighbour_input_ndp(struct netd *netd, const struct packet *packet)
{
	static const struct addr unspecified;
	struct reader message = packet->payload;
	uint8_t type = reader_u8(&message);
	struct addr target;

	if (type == ND_ROUTER_SOLICIT) {
		advertise_router(netd);
		return 0;
	}
	if (type != ND_NEIGHBOR_SOLICIT)
		return type == ND_NEIGHBOR_ADVERT ? 0 : -EPROTONOSUPPORT;
	reader_take(&message, 7);
	reader_copy(&message, &target, sizeof(target));
	if (reader_failed(message) || addr_is_ipv4(&target))
		return -EBADMSG;

	bool claiming = addr_equal(&packet->source, &unspecified);
	if (neighbour_is_gateway(netd, &target))
		send_neighbour(netd, ND_NEIGHBOR_ADVERT, &target,
			       claiming ? &all_nodes : &packet->source);
	else if (claiming)
		learn_ipv6(netd, &target);
	return 0;
}

struct addr neighbour_find_guest(struct netd *netd, const struct addr *peer)
{
	struct addr guest = netd_family(netd, peer)->guest;

	if (!addr_is_ipv4(peer) && netd->guest.ipv6_learned)
		return netd->guest.ipv6;
	if (netd->guest.mac_learned)
		return guest;
	if (addr_is_ipv4(peer))
		send_arp(netd, ARPOP_REQUEST, &guest);
	else
		send_neighbour(netd, ND_NEIGHBOR_SOLICIT, &guest, &all_nodes);
	return guest;
}

static void on_advertise(UNUSED int fd, UNUSED short what, void *arg)
{
	struct netd *netd = arg;

	if (netd->interface.ipv6.offered)
		advertise_router(netd);
}

void neighbour_init(struct netd *netd)
{
	netd->advertise = must(event_new(netd->daemon.base, -1, EV_PERSIST, on_advertise, netd));
	timer_arm(netd->advertise, ADVERTISE_MS);
}
