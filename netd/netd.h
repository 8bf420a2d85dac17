/*
 * netd turns the guest's frames into flows, and holds no policy. Frames pass from link.c through
 * input.c to the file for their protocol, and back through output.c.
 */
#pragma once

#include <net/ethernet.h>

#include "common/buf.h"
#include "common/ipc/trunk.h"
#include "common/table.h"
#include "netd/fragment.h"
#include "netd/link.h"

/* The guest's and the gateway's address in one family. */
struct family {
	bool offered;
	struct addr guest, gateway;
};

struct interface {
	struct ether_addr gateway_mac;
	unsigned mtu, prefix4;
	struct family ipv4, ipv6;
};

/* What the guest has shown of itself. */
struct guest {
	struct ether_addr mac;
	bool mac_learned;
	struct addr ipv6; /* where inbound flows go: it may pick any address of its /64 */
	bool ipv6_learned;
};

struct flows {
	struct table by_key, by_ticket, by_id;
	TAILQ_HEAD(, flow) queue; /* waiting for room under `max` */
	size_t queued;
	struct event *admit;
	uint64_t last_ticket;
	size_t max;
};

/* What the guest can make netd hold, summed over all flows. */
struct holdings {
	size_t early_segments;
	size_t in_flight; /* bytes toward it */
	size_t datagram_bytes;
	size_t refusals;
};

struct dns {
	struct ipc *channel;
	struct buf waiting;
};

struct netd {
	struct daemon daemon;
	struct counts counts;
	struct link *link;
	struct interface interface;
	struct guest guest;
	struct fragments fragments;
	struct flows flows;
	struct holdings held;
	struct dns dns;
	struct trunk *tlsd;
	struct event *advertise;
	uint32_t packet_id;
};

extern const struct jail_rule netd_jail[];

static inline const struct family *netd_family(const struct netd *netd, const struct addr *addr)
{
	return addr_is_ipv4(addr) ? &netd->interface.ipv4 : &netd->interface.ipv6;
}
