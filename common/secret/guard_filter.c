/* Distrusts the guest. */
#include "common/secret/guard_filter.h"

#include <stdlib.h>

#include "common/secret/guard.h"
#include "proto/audit.pb-c.h"

struct guard_filter {
	struct http_filter filter;
	struct http_exchange *exchange;
	struct placeholders *const *current;
	struct guard guard;
	bool watching_body;
};

static void report(const struct http_exchange *exchange, const struct violation *found)
{
	Violation message = VIOLATION__INIT;

	message.id = http_proxy_record_id(exchange->proxy);
	message.secret = found->secret->name;
	message.address = addr_to_wire(&exchange->route.to.addr);
	message.port = exchange->route.to.port;
	message.name = (char *)exchange->route.name.text;
	message.place = (char *)found->place;
	message.terminate = found->secret->on_violation == SECRET__ACTION__BLOCK_AND_TERMINATE;
	ipc_send(exchange->proxy->daemon->policyd, &message.base);
}

static bool blocked(struct guard_filter *g, const struct violation *found)
{
	if (!found->secret)
		return false;
	AUTO(free)
	char *reason = xasprintf("the placeholder of %s may not be sent to this host (%s)",
				 found->secret->variable, found->place);

	if (found->secret->on_violation != SECRET__ACTION__BLOCK)
		report(g->exchange, found);
	http_filter_close(&g->filter, HTTP_FAILURE(403, "secret_violation", reason));
	return true;
}

static void check_fields(const struct guard_filter *g, const struct http_head *head,
			 struct violation *found)
{
	for (size_t i = 0; i < head->n_fields; i++)
		guard_header(*g->current, &g->exchange->route.name, head->fields[i].name,
			     head->fields[i].value, found);
}

static void on_head(struct http_stream *stream, const struct http_head *head)
{
	struct guard_filter *g = HTTP_FILTER_OF(stream, struct guard_filter, filter);
	const struct hostname *host = &g->exchange->route.name;
	struct violation found = { 0 };

	guard_text(*g->current, host, head->method, "method", &found);
	guard_text(*g->current, host, head->authority, "header", &found);
	guard_text(*g->current, host, head->target, "url", &found);
	check_fields(g, head, &found);
	if (blocked(g, &found))
		return;
	/* A WebSocket's frames are not HTTP, and the guest masks them. */
	g->watching_body =
		!head->bodiless && !head->websocket &&
		guard_watches_body(*g->current, host, g->exchange->decision.n_inject > 0);
	http_send_head(&g->filter.origin, head);
}

static void on_body(struct http_stream *stream, struct reader piece)
{
	struct guard_filter *g = HTTP_FILTER_OF(stream, struct guard_filter, filter);
	struct violation found = { 0 };

	/* With a declared length the origin needs no end: it acts on the last byte. */
	if (g->watching_body)
		guard_body(&g->guard, *g->current, &g->exchange->route.name, piece,
			   g->filter.origin.unsent == (int64_t)piece.len, &found);
	if (!blocked(g, &found))
		http_send_body(&g->filter.origin, piece);
}

static void on_end(struct http_stream *stream, const struct http_head *trailers)
{
	struct guard_filter *g = HTTP_FILTER_OF(stream, struct guard_filter, filter);
	struct violation found = { 0 };

	if (g->watching_body)
		guard_body(&g->guard, *g->current, &g->exchange->route.name, HTTP_TEXT(""), true,
			   &found);
	if (trailers)
		check_fields(g, trailers, &found);
	if (!blocked(g, &found))
		http_send_end(&g->filter.origin, trailers);
}

static void destroy(struct http_filter *filter)
{
	struct guard_filter *g = CONTAINER_OF(filter, struct guard_filter, filter);

	guard_free(&g->guard);
	free(g);
}

struct http_filter *guard_filter_new(struct http_exchange *exchange,
				     struct placeholders *const *current)
{
	static const struct http_stream_ops ops = { .head = on_head,
						    .body = on_body,
						    .end = on_end };
	struct guard_filter *g = xmalloc(sizeof(*g));

	*g = (struct guard_filter){ .exchange = exchange, .current = current };
	http_filter_init(&g->filter, &ops, NULL, destroy);
	return &g->filter;
}
