/*
 * The way of a request through tlsd. Distrusts the guest.
 *
 *	codec == [gate] == exchange == [gate] == [guard] == pool or secretd
 *
 * A gate is there only if the request had to wait, and the guard only if there are secrets.
 */
#include "common/http/link.h"
#include "common/secret/guard_filter.h"
#include "common/timer.h"
#include "tlsd/tlsd.h"

static struct flow *flow_of(struct http_server *server)
{
	return CONTAINER_OF(server, struct flow, server);
}

/* Without an SNI, Host is the name that policyd judges, and each request may have another. */
static bool is_identified(struct flow *flow, const struct http_head *head)
{
	struct hostname name;

	/* The exchange refuses these whatever policyd would say. */
	if (flow->route.sni || reader_equals(head->method, "CONNECT") ||
	    policy_authority_name(head->authority, &name))
		return true;
	if (flow->identifying)
		return false;
	if (flow->identified && hostname_equal(&name, &flow->route.name))
		return true;
	flow->route.name = name;
	flow_identify(flow, flow->route.tls ? WIRE__TLS : WIRE__HTTP);
	return false;
}

static bool try_identity(void *arg, struct http_stream *stream, const struct http_head *head)
{
	struct flow *flow = arg;

	if (!is_identified(flow, head))
		return false;
	http_exchange_open(&flow->tlsd->proxy, &flow->route, stream);
	return true;
}

static bool try_audit(void *arg, struct http_stream *stream, const struct http_head *head)
{
	struct flow *flow = arg;

	if (http_proxy_congested(&flow->tlsd->proxy))
		return false;
	if (!try_identity(flow, stream, head))
		gate_add(&flow->awaiting_identity, stream, try_identity, flow);
	return true;
}

static void on_request(struct http_server *server, struct http_stream *stream,
		       const struct http_head *head)
{
	struct flow *flow = flow_of(server);

	event_drop(&flow->deadline);
	if (!try_audit(flow, stream, head))
		gate_add(&flow->tlsd->awaiting_audit, stream, try_audit, flow);
}

static void on_malformed(struct http_server *server, struct http_stream *stream,
			 const struct http_failure *failure)
{
	struct flow *flow = flow_of(server);

	event_drop(&flow->deadline);
	http_exchange_fail(http_exchange_open(&flow->tlsd->proxy, &flow->route, stream), failure);
}

void request_serve(struct flow *flow, bool http2)
{
	const struct http_route *route = &flow->route;

	flow->authority = route->sni ? xasprintf("%s:%u", route->name.text, route->to.port)
				     : xstrdup(endpoint_text(&route->to).text);
	flow->route.h2c = http2 && !route->tls;
	flow->server = (struct http_server){
		.request = on_request,
		.refuse = on_malformed,
		.default_authority = reader_of_text(flow->authority),
	};
	(http2 ? h2_serve : h1_serve)(flow->wire, &flow->server);
}

static void ask_for_link(struct tlsd *tlsd)
{
	NeedLink need = NEED_LINK__INIT;

	need.peer = ROLE__SECRETD;
	if (!tlsd->asked_for_link)
		ipc_send(tlsd->daemon.policyd, &need.base);
	tlsd->asked_for_link = true;
}

static bool try_forward(void *arg, struct http_stream *stream, UNUSED const struct http_head *head)
{
	struct http_exchange *exchange = arg;
	struct tlsd *tlsd = CONTAINER_OF(exchange->proxy, struct tlsd, proxy);
	const struct http_route *route = &exchange->route;
	bool secret =
		policy_needs_secretd(tlsd->proxy.policy, &route->name, &route->to, route->tls);

	if (secret && !tlsd->secretd) {
		ask_for_link(tlsd);
		return false;
	}
	if (tlsd->placeholders->count) {
		struct http_filter *guard = guard_filter_new(exchange, &tlsd->placeholders);

		http_join(stream, &guard->guest);
		stream = &guard->origin;
	}
	exchange->delegated = secret;
	if (secret)
		http_link_open(tlsd->secretd, route, stream);
	else
		http_pool_open(tlsd->proxy.pool, route, stream, NULL, NULL);
	return true;
}

void request_forward(struct http_exchange *exchange)
{
	struct tlsd *tlsd = CONTAINER_OF(exchange->proxy, struct tlsd, proxy);

	if (!try_forward(exchange, &exchange->filter.origin, exchange->request))
		gate_add(&tlsd->awaiting_link, &exchange->filter.origin, try_forward, exchange);
}

static void on_link_lost(void *arg, UNUSED const char *why)
{
	struct tlsd *tlsd = arg;

	http_link_free(MOVE(tlsd->secretd));
}

void request_connect(struct tlsd *tlsd, int fd)
{
	http_link_free(MOVE(tlsd->secretd));
	tlsd->secretd = http_link_connect(tlsd->daemon.base, fd, on_link_lost, tlsd);
	tlsd->asked_for_link = false;
	gate_retry(&tlsd->awaiting_link);
}
