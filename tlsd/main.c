/*
 * tlsd reads the first bytes of the guest's flows, ends the TLS that policy says to decrypt, and
 * judges each HTTP request. It distrusts the guest and origins, and never holds a secret's value.
 */
#include <errno.h>

#include "common/secret/placeholders.h"
#include "proto/monitor.pb-c.h"
#include "tlsd/tlsd.h"

static struct http_proxy *proxy_of(const struct ipc_message *message)
{
	struct tlsd *tlsd = message->arg;

	return &tlsd->proxy;
}

static int on_configure(struct ipc_message *message)
{
	return http_proxy_on_configure(proxy_of(message), message);
}

static int on_grant(struct ipc_message *message)
{
	return http_proxy_on_grant(proxy_of(message), message);
}

static int on_revoke(struct ipc_message *message)
{
	return http_proxy_on_revoke(proxy_of(message), message);
}

static int on_link(struct ipc_message *message)
{
	struct tlsd *tlsd = message->arg;

	if (message->fds[0] < 0)
		return -EBADMSG;
	if (((const Link *)message->body)->peer == ROLE__NETD)
		trunk_connect(tlsd->netd, fd_move(&message->fds[0]));
	else
		request_connect(tlsd, fd_move(&message->fds[0]));
	return 0;
}

static const struct ipc_route routes[] = {
	{ &configure__descriptor, FROM_MONITOR, on_configure },
	{ &guest_stream__descriptor, FROM_POLICYD, flow_on_guest_stream },
	{ &origin_spoke__descriptor, FROM_POLICYD, flow_on_origin_spoke },
	{ &identified__descriptor, FROM_POLICYD, flow_on_identified },
	{ &leaf__descriptor, FROM_POLICYD, flow_on_leaf },
	{ &link__descriptor, FROM_POLICYD, on_link },
	{ &grant__descriptor, FROM_POLICYD, on_grant },
	{ &revoke__descriptor, FROM_POLICYD, on_revoke },
	{ 0 },
};

static void on_new_policy(struct http_proxy *proxy)
{
	struct tlsd *tlsd = CONTAINER_OF(proxy, struct tlsd, proxy);
	const Policy *settings = policy_settings(proxy->policy);

	placeholders_free(tlsd->placeholders);
	tlsd->placeholders = placeholders_new(settings);
	leaves_configure(&tlsd->leaves, settings->tls->cache_capacity,
			 settings->tls->validity_hours);
}

static void on_records_sent(void *arg)
{
	struct tlsd *tlsd = arg;

	gate_retry(&tlsd->awaiting_audit);
}

int main(void)
{
	static const struct http_proxy_ops ops = { request_forward, on_new_policy };
	static struct tlsd tlsd;

	http_proxy_prepare();
	daemon_start(&tlsd.daemon, event_base_new(), ROLE__TLSD, tlsd_jail, routes, &tlsd);
	http_proxy_init(&tlsd.proxy, &tlsd.daemon, &ops);
	tlsd.netd = trunk_new(&tlsd.daemon, ROLE__NETD);
	TAILQ_INIT(&tlsd.awaiting_link);
	TAILQ_INIT(&tlsd.awaiting_audit);
	ipc_on_drained(tlsd.daemon.policyd, on_records_sent);
	return daemon_run(&tlsd.daemon);
}
