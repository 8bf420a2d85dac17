/*
 * secretd holds the secrets' values and the CA's key. Those, the policy and the roots come from
 * the monitor alone. It distrusts policyd, which brings it sockets and orders for leaves, and
 * tlsd, which brings it requests.
 */
#include <errno.h>
#include <time.h>

#include "common/http/link.h"
#include "common/sealed.h"
#include "proto/flow.pb-c.h"
#include "proto/leaf.pb-c.h"
#include "proto/monitor.pb-c.h"
#include "secretd/forward.h"
#include "secretd/issuer.h"
#include "secretd/jail.h"

#define SECONDS_PER_HOUR 3600

struct secretd {
	struct daemon daemon;
	struct http_proxy proxy;
	struct http_link *link;
	struct keyring *keyring; /* in force */
	struct keyring *next;	 /* the vaults since the last Configure */
	struct issuer issuer;
	const char *leaf_fault; /* the last that the operator heard of */
	size_t shortfall;	/* likewise */
};

static void forward(struct http_exchange *exchange)
{
	forward_request(exchange, &CONTAINER_OF(exchange->proxy, struct secretd, proxy)->keyring);
}

static void configured(struct http_proxy *proxy)
{
	struct secretd *self = CONTAINER_OF(proxy, struct secretd, proxy);

	keyring_seal(self->next, policy_settings(proxy->policy), self->keyring);
	keyring_release(self->keyring);
	self->keyring = self->next;
	self->next = keyring_new();
	if (locked_shortfall() > self->shortfall)
		daemon_notice(&self->daemon,
			      "%zu KiB of secrets are not locked against swapping; raise the limit "
			      "on locked memory (ulimit -l)",
			      locked_shortfall() / 1024);
	self->shortfall = locked_shortfall();
}

static int on_configure(struct ipc_message *message)
{
	struct secretd *self = message->arg;
	const Sandbox *sandbox = ((const Configure *)message->body)->sandbox;

	if (!sandbox)
		return -EBADMSG;
	if (!self->keyring) {
		const char *fault = issuer_set_certs(
			&self->issuer, reader_of(sandbox->ca_cert.data, sandbox->ca_cert.len));

		if (fault)
			daemon_notice(&self->daemon, "%s", fault);
	}
	return http_proxy_on_configure(&self->proxy, message);
}

static int on_add_vault(struct ipc_message *message)
{
	const struct secretd *self = message->arg;
	struct reader packed;
	int err = sealed_map(message->fds[0], POLICY_PACKED_MAX, &packed)
			  ?: keyring_add_vault(self->next, packed);

	sealed_unmap(&packed);
	return err;
}

static int on_ca_key(struct ipc_message *message)
{
	struct secretd *self = message->arg;
	struct reader pem;
	int err = sealed_map(message->fds[0], LOCKED_TEXT_MAX, &pem);
	const char *fault = err ? NULL : issuer_set_key(&self->issuer, pem);

	if (fault)
		daemon_notice(&self->daemon, "%s", fault);
	sealed_unmap(&pem);
	return err;
}

static int on_sign_leaf(struct ipc_message *message)
{
	struct secretd *self = message->arg;
	const SignLeaf *request = message->body;
	const TlsSettings *tls = policy_settings(self->proxy.policy)->tls;
	struct leaf_order order = {
		.public_key = reader_of(request->public_key.data, request->public_key.len),
		.now = time(NULL),
		.lifetime = (int64_t)tls->validity_hours * SECONDS_PER_HOUR,
	};
	struct leaf_chain chain;
	Leaf leaf = LEAF__INIT;

	if (hostname_from_wire(request->name, &order.name) ||
	    (!order.name.len && addr_from_wire(request->address, &order.address)))
		return -EBADMSG;
	const char *fault = issuer_sign(&self->issuer, &order, &chain);

	if (fault && fault != self->leaf_fault)
		daemon_notice(&self->daemon, "cannot make a certificate: %s", fault);
	self->leaf_fault = fault;
	leaf.ticket = request->ticket;
	leaf.chain = chain.certs;
	leaf.n_chain = chain.count;
	leaf.not_after = chain.not_after;
	ipc_send(message->channel, &leaf.base);
	leaf_chain_free(&chain);
	return 0;
}

static void on_stream(void *arg, const struct http_route *route, struct http_stream *stream)
{
	struct secretd *self = arg;

	http_exchange_open(&self->proxy, route, stream);
	if (http_proxy_congested(&self->proxy))
		http_link_hold(self->link, true);
}

static void on_records_drained(void *arg)
{
	http_link_hold(((struct secretd *)arg)->link, false);
}

static void on_link_lost(void *arg, UNUSED const char *why)
{
	struct secretd *self = arg;

	http_link_free(MOVE(self->link));
}

static int on_link(struct ipc_message *message)
{
	struct secretd *self = message->arg;

	if (((const Link *)message->body)->peer != ROLE__TLSD || message->fds[0] < 0)
		return -EBADMSG;
	http_link_free(MOVE(self->link));
	self->link = http_link_serve(self->daemon.base, fd_move(&message->fds[0]), on_stream,
				     on_link_lost, self);
	return 0;
}

static int on_grant(struct ipc_message *message)
{
	return http_proxy_on_grant(&((struct secretd *)message->arg)->proxy, message);
}

static int on_revoke(struct ipc_message *message)
{
	return http_proxy_on_revoke(&((struct secretd *)message->arg)->proxy, message);
}

static const struct ipc_route routes[] = {
	{ &configure__descriptor, FROM_MONITOR, on_configure },
	{ &add_vault__descriptor, FROM_MONITOR, on_add_vault },
	{ &ca_key__descriptor, FROM_MONITOR, on_ca_key },
	{ &sign_leaf__descriptor, FROM_POLICYD, on_sign_leaf },
	{ &link__descriptor, FROM_POLICYD, on_link },
	{ &grant__descriptor, FROM_POLICYD, on_grant },
	{ &revoke__descriptor, FROM_POLICYD, on_revoke },
	{ 0 },
};

int main(void)
{
	static const struct http_proxy_ops ops = { forward, configured };
	static struct secretd self;

	http_proxy_prepare();
	daemon_start(&self.daemon, event_base_new(), ROLE__SECRETD, secretd_jail, routes, &self);
	http_proxy_init(&self.proxy, &self.daemon, &ops);
	ipc_on_drained(self.daemon.policyd, on_records_drained);
	self.next = keyring_new();
	return daemon_run(&self.daemon);
}
