/* netd's start, and what the monitor and policyd tell it. Trusts both. */
#include <errno.h>

#include "netd/datagram.h"
#include "netd/dns.h"
#include "netd/input.h"
#include "netd/neighbour.h"
#include "netd/origin.h"
#include "netd/stack.h"
#include "netd/tcp.h"

#define MTU_MIN 576
#define FIRST_EPHEMERAL_PORT 32768

static int read_family(ProtobufCBinaryData guest, ProtobufCBinaryData gateway, struct family *out)
{
	*out = (struct family){ .offered = guest.len };
	if (!out->offered)
		return 0;
	return addr_from_wire(guest, &out->guest) || addr_from_wire(gateway, &out->gateway);
}

static int read_interface(struct netd *netd, const Interface *wire)
{
	struct interface *interface = &netd->interface;

	if (!wire || wire->mac.len != ETHER_ADDR_LEN || wire->gateway_mac.len != ETHER_ADDR_LEN ||
	    wire->mtu < MTU_MIN || wire->mtu > PACKET_MAX || wire->prefix4 > 32 ||
	    read_family(wire->guest4, wire->gateway4, &interface->ipv4) ||
	    read_family(wire->guest6, wire->gateway6, &interface->ipv6))
		return -EBADMSG;
	interface->mtu = wire->mtu;
	interface->prefix4 = wire->prefix4;
	memcpy(&interface->gateway_mac, wire->gateway_mac.data, ETHER_ADDR_LEN);
	if (!netd->guest.mac_learned)
		memcpy(&netd->guest.mac, wire->mac.data, ETHER_ADDR_LEN);
	return 0;
}

static int on_config(struct ipc_message *message)
{
	struct netd *netd = message->arg;
	const NetdConfig *config = message->body;
	Applied applied = APPLIED__INIT;

	if (read_interface(netd, config->interface))
		return -EBADMSG;
	netd->flows.max = config->max_flows;
	datagram_forget_refusals(netd);
	link_configure(netd->link, config->egress, config->ingress);
	/* The resets for earlier Revokes leave first. */
	link_flush(netd->link);
	applied.generation = config->generation;
	ipc_send(netd->daemon.policyd, &applied.base);
	return 0;
}

/* The next VMM has another guest, which knows nothing of these flows. */
static void forget_guest(struct netd *netd)
{
	flows_abort(netd);
	fragments_free(&netd->fragments);
	netd->guest.mac_learned = netd->guest.ipv6_learned = false;
}

static void on_link_lost(void *arg)
{
	struct netd *netd = arg;

	forget_guest(netd);
	ipc_send(netd->daemon.policyd, &((Detached)DETACHED__INIT).base);
}

static int on_attach(struct ipc_message *message)
{
	struct netd *netd = message->arg;

	if (message->fds[0] < 0)
		return -EBADMSG;
	if (netd->guest.mac_learned)
		forget_guest(netd);
	link_attach(netd->link, fd_move(&message->fds[0]), message->body);
	return 0;
}

/* Two peers look alike when the gateway stands in for both; the second gets another port. */
static bool find_free_key(const struct netd *netd, struct flow_key *key)
{
	for (unsigned port = FIRST_EPHEMERAL_PORT; flow_find(netd, key); port++) {
		if (port > UINT16_MAX)
			return false;
		key->remote.port = port;
	}
	return true;
}

static int on_inbound(struct ipc_message *message)
{
	struct netd *netd = message->arg;
	const InboundFlow *inbound = message->body;
	struct flow_key key = { .protocol = inbound->protocol, .guest.port = inbound->guest_port };

	if (message->fds[0] < 0 || inbound->protocol > PROTOCOL__UDP ||
	    endpoint_from_wire(inbound->address, inbound->port, &key.remote) ||
	    flow_find_id(netd, inbound->id))
		return -EBADMSG;
	bool offered = netd_family(netd, &key.remote.addr)->offered;

	if (offered)
		key.guest.addr = neighbour_find_guest(netd, &key.remote.addr);
	if (!offered || !find_free_key(netd, &key))
		flow_decline(netd, inbound->id);
	else if (inbound->protocol == PROTOCOL__TCP)
		tcp_accept(netd, &key, inbound->id, fd_move(&message->fds[0]));
	else
		datagram_accept(netd, &key, inbound->id, fd_move(&message->fds[0]));
	return 0;
}

static int on_link(struct ipc_message *message)
{
	struct netd *netd = message->arg;

	if (message->fds[0] < 0)
		return -EBADMSG;
	if (((const Link *)message->body)->peer == ROLE__TLSD)
		trunk_connect(netd->tlsd, fd_move(&message->fds[0]));
	else
		dns_connect(netd, fd_move(&message->fds[0]));
	return 0;
}

static const struct ipc_route routes[] = {
	{ &attach__descriptor, FROM_MONITOR, on_attach },
	{ &netd_config__descriptor, FROM_POLICYD, on_config },
	{ &grant__descriptor, FROM_POLICYD, flow_on_grant },
	{ &revoke__descriptor, FROM_POLICYD, flow_on_revoke },
	{ &handover__descriptor, FROM_POLICYD, tcp_on_handover },
	{ &inbound_flow__descriptor, FROM_POLICYD, on_inbound },
	{ &link__descriptor, FROM_POLICYD, on_link },
	{ 0 },
};

int main(void)
{
	static const struct link_handlers handlers = { input_frame, origins_write_out,
						       on_link_lost };
	static struct netd netd;

	daemon_start(&netd.daemon, event_base_new(), ROLE__NETD, netd_jail, routes, &netd);
	stacks_init(netd.daemon.base);
	counts_init(&netd.counts, &netd.daemon);
	flows_init(&netd);
	netd.tlsd = trunk_new(&netd.daemon, ROLE__TLSD);
	neighbour_init(&netd);
	netd.link = link_new(netd.daemon.base, &netd.counts, &handlers, &netd);

	int status = daemon_run(&netd.daemon);
	flows_abort(&netd);
	link_flush(netd.link);
	return status;
}
