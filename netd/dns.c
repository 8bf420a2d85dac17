/* Distrusts dnsd, which may address the guest alone, and only from port 53. */
#include "netd/dns.h"

#include <errno.h>

#include "netd/input.h"
#include "netd/output.h"
#include "proto/dns.pb-c.h"

#define WAITING_MAX (256 * 1024)

static void forward(struct netd *netd, const struct flow_key *key, struct reader query)
{
	DnsDatagram datagram = DNS_DATAGRAM__INIT;

	datagram.server = addr_to_wire(&key->remote.addr);
	datagram.guest = addr_to_wire(&key->guest.addr);
	datagram.guest_port = key->guest.port;
	ipc_send_payload(netd->dns.channel, &datagram.base, query);
}

int dns_input(struct netd *netd, const struct flow_key *key, struct reader query)
{
	struct dns *dns = &netd->dns;
	NeedLink need = NEED_LINK__INIT;

	if (dns->waiting.len + ipc_backlog(dns->channel) >= WAITING_MAX)
		return -ENOBUFS;
	if (dns->channel) {
		forward(netd, key, query);
		return 0;
	}
	need.peer = ROLE__DNSD;
	if (!dns->waiting.len)
		ipc_send(netd->daemon.policyd, &need.base);
	buf_add(&dns->waiting, key, sizeof(*key));
	buf_add_uint(&dns->waiting, query.len, 2);
	buf_add(&dns->waiting, query.data, query.len);
	return 0;
}

static int on_answer(struct ipc_message *message)
{
	struct netd *netd = message->arg;
	const DnsDatagram *datagram = message->body;
	struct flow_key key;
	size_t len = message->payload.len;

	if (endpoint_from_wire(datagram->guest, datagram->guest_port, &key.guest) ||
	    endpoint_from_wire(datagram->server, DNS_PORT, &key.remote) ||
	    addr_is_ipv4(&key.guest.addr) != addr_is_ipv4(&key.remote.addr))
		return -EBADMSG;
	if (!input_is_guest(netd, &key.guest.addr))
		return 0;

	AUTO(free) uint8_t *copy = xmalloc(DATAGRAM_HEADER_SIZE + len);
	memcpy(copy + DATAGRAM_HEADER_SIZE, message->payload.data, len);
	output_udp(netd, &key, copy + DATAGRAM_HEADER_SIZE, len);
	return 0;
}

static void on_close(void *arg, UNUSED const char *why)
{
	struct netd *netd = arg;

	ipc_free(MOVE(netd->dns.channel));
}

void dns_connect(struct netd *netd, int fd)
{
	static const struct ipc_route routes[] = {
		{ &dns_datagram__descriptor, FROM_DNSD, on_answer },
		{ 0 },
	};
	struct dns *dns = &netd->dns;

	ipc_free(dns->channel);
	dns->channel = ipc_new(netd->daemon.base, fd, ROLE__DNSD, routes, on_close, netd);
	for (struct reader waiting = buf_reader(&dns->waiting); waiting.len;) {
		struct flow_key key;

		reader_copy(&waiting, &key, sizeof(key));
		forward(netd, &key, reader_vec16(&waiting));
	}
	buf_free(&dns->waiting);
}
