/*
 * dnsd answers the guest's lookups. It holds no policy: policyd judges each name and each answer.
 * This file has the channels. Distrusts netd, which may speak for the guest.
 */
#include <errno.h>

#include "dnsd/dial.h"
#include "dnsd/lookup.h"
#include "dnsd/report.h"
#include "dnsd/resolver.h"
#include "dnsd/stream.h"
#include "proto/dns.pb-c.h"
#include "proto/flow.pb-c.h"
#include "proto/monitor.pb-c.h"

static void send_datagram(struct dnsd *dnsd, const struct asker *asker, struct reader payload)
{
	DnsDatagram message = DNS_DATAGRAM__INIT;

	message.server = addr_to_wire(&asker->server);
	message.guest = addr_to_wire(&asker->guest.addr);
	message.guest_port = asker->guest.port;
	/* Pausing the link instead could leave both ends waiting for the other to read. */
	if (ipc_backlog(dnsd->netd) < DNSD_BACKLOG_MAX)
		ipc_send_payload(dnsd->netd, &message.base, payload);
	else
		report_tally(dnsd, TALLY_OVERFLOW);
}

static int on_datagram(struct ipc_message *message)
{
	const DnsDatagram *datagram = message->body;
	struct asker asker = { .reply = send_datagram };

	if (addr_from_wire(datagram->server, &asker.server) ||
	    endpoint_from_wire(datagram->guest, datagram->guest_port, &asker.guest))
		return -EBADMSG;
	lookup_start(message->arg, &asker, message->payload);
	return 0;
}

static void on_policyd_drained(void *arg)
{
	struct dnsd *dnsd = arg;

	if (!dnsd->held)
		return;
	dnsd->held = false;
	ipc_pause(dnsd->netd, false);
	stream_resume_all(dnsd);
}

static int on_config(struct ipc_message *message)
{
	const DnsdConfig *config = message->body;
	struct dnsd *dnsd = message->arg;
	AUTO(free)
	struct endpoint *endpoints = xcalloc(config->n_resolvers + 1, sizeof(*endpoints));
	Applied applied = APPLIED__INIT;

	for (size_t i = 0; i < config->n_resolvers; i++)
		if (endpoint_from_wire(config->resolvers[i]->address, config->resolvers[i]->port,
				       &endpoints[i]))
			return -EBADMSG;
	if (message->fds[0] >= 0)
		dial_start(dnsd->daemon.policyd, fd_move(&message->fds[0]));
	cache_clear(&dnsd->cache);
	lookup_restart_all(dnsd);
	/* A live libunbound context cannot change its resolvers. */
	if (!resolvers_match(dnsd->resolvers, endpoints, config->n_resolvers, config->timeout_ms)) {
		resolvers_free(dnsd->resolvers);
		dnsd->resolvers = resolvers_new(dnsd->daemon.base, endpoints, config->n_resolvers,
						config->timeout_ms);
	}
	dnsd->timeout_ms = config->timeout_ms;
	dnsd->ipv4 = config->ipv4;
	dnsd->ipv6 = config->ipv6;
	applied.generation = config->generation;
	ipc_send(dnsd->daemon.policyd, &applied.base);
	return 0;
}

static int on_revoke(struct ipc_message *message)
{
	const Revoke *revoke = message->body;

	stream_revoke(message->arg, revoke->id);
	dial_revoke(revoke->id);
	return 0;
}

static int on_link(struct ipc_message *message);

static const struct ipc_route routes[] = {
	{ &dns_datagram__descriptor, FROM_NETD, on_datagram },
	{ &lookup_verdict__descriptor, FROM_POLICYD, lookup_on_verdict },
	{ &answer_verdict__descriptor, FROM_POLICYD, lookup_on_answer_verdict },
	{ &guest_stream__descriptor, FROM_POLICYD, stream_on_new },
	{ &revoke__descriptor, FROM_POLICYD, on_revoke },
	{ &dnsd_config__descriptor, FROM_POLICYD, on_config },
	{ &link__descriptor, FROM_POLICYD, on_link },
	{ 0 },
};

static void on_link_closed(void *arg, UNUSED const char *why)
{
	struct dnsd *dnsd = arg;

	ipc_free(MOVE(dnsd->netd));
}

static int on_link(struct ipc_message *message)
{
	const Link *link = message->body;
	struct dnsd *dnsd = message->arg;

	if (link->peer != ROLE__NETD || message->fds[0] < 0)
		return -EBADMSG;
	ipc_free(dnsd->netd);
	dnsd->netd = ipc_new(dnsd->daemon.base, fd_move(&message->fds[0]), ROLE__NETD, routes,
			     on_link_closed, dnsd);
	return 0;
}

/* epoll watches a file, not a number, so it would miss dial.c's swap of one for another. */
static struct event_base *poll_base_new(void)
{
	struct event_config *config = must(event_config_new());

	event_config_avoid_method(config, "epoll");
	struct event_base *base = event_base_new_with_config(config);
	event_config_free(config);
	return base;
}

int main(void)
{
	static struct dnsd dnsd;

	dial_prepare();
	daemon_start(&dnsd.daemon, poll_base_new(), ROLE__DNSD, dnsd_jail, routes, &dnsd);
	ipc_on_drained(dnsd.daemon.policyd, on_policyd_drained);
	report_init(&dnsd);
	return daemon_run(&dnsd.daemon);
}
