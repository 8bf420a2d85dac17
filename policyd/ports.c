/*
 * Distrusts the peers. A published UDP socket hears every peer and can answer any address, so it
 * cannot go to netd: its datagrams are copied, unparsed, to and from a socket pair for each peer.
 */
#include "policyd/ports.h"

#include <errno.h>
#include <stdalign.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "common/policy/group.h"
#include "common/published.h"
#include "common/timer.h"
#include "policyd/flow.h"
#include "policyd/peers.h"
#include "policyd/record.h"
#include "policyd/site.h"
#include "policyd/sockets.h"
#include "proto/control.pb-c.h"
#include "proto/flow.pb-c.h"

#define BURST 32
#define REST_MS 100
#define DATAGRAM_MAX 65535

struct port {
	LIST_ENTRY(port) link;
	struct policyd *policyd;
	struct published key;
	uint16_t guest_port;
	int fd;
	struct event *readable; /* NULL until a policy names the port */
	struct event *rest;
	struct table udp_peers;
};

struct ports {
	LIST_HEAD(, port) all;
};

/* Which of the host's addresses a datagram came to, as the kernel takes it back for the reply. */
struct local_address {
	alignas(struct cmsghdr) char bytes[CMSG_SPACE(sizeof(struct in6_pktinfo))];
};

struct udp_peer {
	struct table_node node;
	struct port *port; /* NULL once it is closed */
	struct grant *grant;
	union sockaddr_any address;
	socklen_t address_len;
	struct local_address local;
	size_t local_len;
};

static uint8_t datagram[DATAGRAM_MAX];

struct ports *ports_new(void)
{
	return NEW(struct ports);
}

/* The guest could not answer a peer on the host's loopback, or in a family that it lacks. */
static struct addr visible_address(struct policyd *policyd, const struct addr *peer)
{
	const Interface *interface = policyd->sandbox->interface;
	struct destination from = group_classify(site_now(policyd), peer);
	bool offered = addr_is_ipv4(peer) ? interface->guest4.len : interface->guest6.len;
	struct addr own = { 0 };

	addr_from_wire(addr_is_ipv4(peer) ? interface->guest4 : interface->guest6, &own);
	bool on_link = addr_in_prefix(
		peer, &own, addr_is_ipv4(peer) ? ADDR_IPV4_BITS + interface->prefix4 : 64);
	if (offered && !on_link && from.group != GROUP_LOOPBACK && from.group != GROUP_LINK_LOCAL)
		return *peer;
	addr_from_wire(interface->gateway4.len ? interface->gateway4 : interface->gateway6, &own);
	return own;
}

/* A grant for a peer that the policy allows, or NULL. */
static struct grant *admit(const struct port *port, const struct endpoint *peer)
{
	struct policyd *policyd = port->policyd;
	struct grant *grant = flow_new(policyd, GRANT_INBOUND, port->key.protocol, peer);

	if (!grant)
		return NULL;
	grant->guest_port = port->guest_port;
	struct flow_question question = grant_question(grant);
	struct decision decision = policy_judge_flow(policyd->policy, site_now(policyd), &question);
	record_verdict(grant, &decision, false);
	if (decision.verdict != VERDICT_ALLOW) {
		grant_fail(grant, NULL, -EACCES);
		return NULL;
	}
	grant->verdict = VERDICT_ALLOW;
	return grant;
}

static void announce(struct grant *grant, int fd)
{
	struct addr from = visible_address(grant->policyd, &grant->to.addr);
	InboundFlow flow = INBOUND_FLOW__INIT;

	flow.id = grant->id;
	flow.protocol = grant->protocol;
	flow.address = addr_to_wire(&from);
	flow.port = grant->to.port;
	flow.guest_port = grant->guest_port;
	grant->holders = FROM_NETD;
	ipc_send_fds(peer_channel(grant->policyd, ROLE__NETD), &flow.base, &fd, 1);
}

static void on_rested(UNUSED int fd, UNUSED short what, void *arg)
{
	const struct port *port = arg;

	event_add(port->readable, NULL);
}

static void on_connection(int listener, UNUSED short what, void *arg)
{
	struct port *port = arg;
	struct endpoint peer;

	for (int i = 0; i < BURST; i++) {
		AUTO_FD int fd = socket_accept(listener, &peer);

		if (fd == -EAGAIN)
			return;
		if (fd < 0) {
			event_del(port->readable);
			timer_arm(port->rest, REST_MS);
			return;
		}
		struct grant *grant = admit(port, &peer);
		if (grant) {
			grant->socket = fd_move(&fd);
			announce(grant, grant->socket);
		}
	}
}

static void on_reply(int fd, UNUSED short what, void *arg)
{
	struct udp_peer *peer = arg;

	for (int i = 0; i < BURST; i++) {
		struct iovec data = { datagram, sizeof(datagram) };
		struct msghdr header = { .msg_iov = &data, .msg_iovlen = 1 };
		ssize_t len = recvmsg(fd, &header, 0);

		if (len < 0)
			return;
		data.iov_len = len;
		header.msg_name = &peer->address;
		header.msg_namelen = peer->address_len;
		header.msg_control = &peer->local;
		header.msg_controllen = peer->local_len;
		sendmsg(peer->port->fd, &header, MSG_DONTWAIT);
	}
}

static void detach_peer(struct udp_peer *peer)
{
	if (peer->port)
		table_remove(&peer->port->udp_peers, &peer->node);
	peer->port = NULL;
}

static void forget_peer(struct grant *grant)
{
	record_close(grant);
	detach_peer(grant->context);
	free(grant->context);
}

static struct udp_peer *new_peer(struct port *port, const struct endpoint *from)
{
	struct grant *grant = admit(port, from);

	if (!grant)
		return NULL;
	int err = socket_pair(SOCK_DGRAM, grant->ends);
	if (err) {
		grant_fail(grant, NULL, err);
		return NULL;
	}
	struct udp_peer *peer = NEW(struct udp_peer);
	*peer = (struct udp_peer){ .port = port, .grant = grant };
	peer->address_len = endpoint_to_sockaddr(from, &peer->address);
	table_add(&port->udp_peers, &peer->node, &grant->to, sizeof(grant->to));
	grant->context = peer;
	grant->forget = forget_peer;
	grant->watch = must(event_new(port->policyd->daemon.base, grant->ends[FAR_END],
				      EV_READ | EV_PERSIST, on_reply, peer));
	event_add(grant->watch, NULL);
	announce(grant, grant->ends[NETD_END]);
	return peer;
}

static struct udp_peer *peer_for(struct port *port, const struct endpoint *from)
{
	struct udp_peer *peer =
		TABLE_FIND(&port->udp_peers, from, sizeof(*from), struct udp_peer, node);

	if (peer && !peer->grant->revoked)
		return peer;
	if (peer)
		detach_peer(peer);
	return new_peer(port, from);
}

static void on_datagram(int fd, UNUSED short what, void *arg)
{
	for (int i = 0; i < BURST; i++) {
		union sockaddr_any address;
		struct local_address local;
		struct endpoint from;
		struct iovec data = { datagram, sizeof(datagram) };
		struct msghdr header = { .msg_name = &address,
					 .msg_namelen = sizeof(address),
					 .msg_iov = &data,
					 .msg_iovlen = 1,
					 .msg_control = &local,
					 .msg_controllen = sizeof(local) };
		ssize_t len = recvmsg(fd, &header, MSG_DONTWAIT);

		if (len < 0 || endpoint_from_sockaddr(&address.sa, &from))
			return;
		struct udp_peer *peer = peer_for(arg, &from);
		if (!peer)
			continue;
		peer->address = address;
		peer->address_len = header.msg_namelen;
		peer->local = local;
		peer->local_len = header.msg_flags & MSG_CTRUNC ? 0 : header.msg_controllen;
		send(peer->grant->ends[FAR_END], datagram, len, MSG_NOSIGNAL);
	}
}

static void serve(struct port *port)
{
	struct event_base *base = port->policyd->daemon.base;
	bool tcp = port->key.protocol == PROTOCOL__TCP;
	int on = 1;

	if (!tcp && addr_is_ipv4(&port->key.host.addr))
		setsockopt(port->fd, IPPROTO_IP, IP_PKTINFO, &on, sizeof(on));
	else if (!tcp)
		setsockopt(port->fd, IPPROTO_IPV6, IPV6_RECVPKTINFO, &on, sizeof(on));
	port->rest = must(evtimer_new(base, on_rested, port));
	port->readable = must(event_new(base, port->fd, EV_READ | EV_PERSIST,
					tcp ? on_connection : on_datagram, port));
	event_add(port->readable, NULL);
}

static void revoke_peers(struct port *port)
{
	TABLE_FOREACH(node, &port->udp_peers) {
		struct udp_peer *peer = CONTAINER_OF(node, struct udp_peer, node);

		detach_peer(peer);
		grant_revoke(peer->grant);
	}
}

static void port_free(struct port *port)
{
	revoke_peers(port);
	LIST_REMOVE(port, link);
	event_drop(&port->readable);
	event_drop(&port->rest);
	fd_close(&port->fd);
	free(port);
}

static bool is_published(const Policy *settings, const struct grant *grant)
{
	for (size_t i = 0; i < settings->n_ports; i++)
		if (settings->ports[i]->protocol == grant->protocol &&
		    settings->ports[i]->guest_port == grant->guest_port)
			return true;
	return false;
}

void ports_apply(struct policyd *policyd)
{
	const Policy *settings = policy_settings(policyd->policy);

	for (struct port *next, *port = LIST_FIRST(&policyd->ports->all); port; port = next) {
		const PublishedPort *named =
			published_find(settings->ports, settings->n_ports, &port->key);

		next = LIST_NEXT(port, link);
		if (!named) {
			port_free(port);
			continue;
		}
		if (port->guest_port != named->guest_port)
			revoke_peers(port);
		port->guest_port = named->guest_port;
		if (!port->readable)
			serve(port);
	}
	TABLE_FOREACH(node, grants_all(policyd))
		if (grant_of(node)->kind == GRANT_INBOUND &&
		    !is_published(settings, grant_of(node)))
			grant_revoke(grant_of(node));
}

int ports_on_put(struct ipc_message *message)
{
	const PutPort *put = message->body;
	struct policyd *policyd = message->arg;
	struct published key;

	if (message->fds[0] < 0 || published_from_wire(put->port, &key))
		return -EBADMSG;
	struct port *port = NEW(struct port);
	*port = (struct port){ .policyd = policyd, .key = key, .fd = fd_move(&message->fds[0]) };
	LIST_INSERT_HEAD(&policyd->ports->all, port, link);
	return 0;
}
