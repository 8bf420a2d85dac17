/* Judges requests, each in an exchange, and keeps the policy. Distrusts the requests. */
#include "common/http/proxy.h"

#include <errno.h>
#include <malloc.h>
#include <openssl/crypto.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/http/budget.h"
#include "common/http/record.h"
#include "common/http/trust.h"
#include "common/http/wire.h"
#include "common/sealed.h"
#include "proto/monitor.pb-c.h"

#define RECORDS_BACKLOG_MAX (256 * 1024)
/* Queues come and go in every turn; below this, malloc keeps their pages for the next. */
#define HEAP_SLACK (8 << 20)

static struct http_exchange *exchange_of(struct http_stream *stream)
{
	return HTTP_FILTER_OF(stream, struct http_exchange, filter);
}

static bool needs_record(const struct http_exchange *exchange, bool decided_here)
{
	if (exchange->decision.audit == AUDIT_LEVEL__NONE)
		return false;
	return !exchange->delegated || decided_here;
}

void http_exchange_fail(struct http_exchange *exchange, const struct http_failure *failure)
{
	struct http_stream *guest = &exchange->filter.guest;
	bool answer = failure && failure->status && guest->peer && guest->sent == HTTP_PHASE_HEAD;
	bool cut_short = failure && guest->sent != HTTP_PHASE_ENDED;
	bool denied = failure && failure->status == 403;

	if (exchange->concluded)
		return;
	exchange->concluded = true;
	if (exchange->request) {
		LIST_REMOVE(exchange, link);
		exchange->proxy->n_exchanges--;
	}
	if (answer) {
		http_close(&exchange->filter.origin, failure);
		record_reply(exchange, failure);
	}
	if (needs_record(exchange, answer || denied))
		record_send(exchange, cut_short || denied ? failure : NULL);
	http_filter_close(&exchange->filter, answer ? NULL : failure);
}

static bool judge(struct http_exchange *exchange)
{
	struct request_question question = record_question(exchange);
	const struct decision *decision = &exchange->decision.decision;

	exchange->decision = policy_judge_request(exchange->proxy->policy, &question);
	if (decision->verdict == VERDICT_INSPECT)
		return true;
	http_exchange_fail(exchange, &(struct http_failure){ .status = 403,
							     .code = exchange->decision.code,
							     .reason = decision->reason,
							     .rule = decision->rule });
	return false;
}

static void on_request_head(struct http_stream *stream, const struct http_head *head)
{
	struct http_exchange *exchange = exchange_of(stream);
	struct http_proxy *proxy = exchange->proxy;

	exchange->request = http_head_copy(head);
	budget_count(&exchange->counted,
		     http_head_size(head) + head->n_fields * sizeof(*head->fields));
	LIST_INSERT_HEAD(&proxy->exchanges, exchange, link);
	if (++proxy->n_exchanges > HTTP_EXCHANGES_MAX) {
		char why[96];

		snprintf(why, sizeof(why), "open requests exceed the maximum: got %zu, max %d",
			 proxy->n_exchanges, HTTP_EXCHANGES_MAX);
		http_exchange_fail(exchange, HTTP_FAILURE(503, "overloaded", why));
	} else if (budget_is_spent()) {
		http_exchange_fail(exchange, BUDGET_FAILURE);
	} else if (judge(exchange)) {
		proxy->ops->forward(exchange);
		http_send_head(&exchange->filter.origin, head);
	}
}

static void on_request_body(struct http_stream *stream, struct reader piece)
{
	exchange_of(stream)->bytes_sent += piece.len;
	http_send_body(&stream->filter->origin, piece);
}

static void on_reply_head(struct http_stream *stream, const struct http_head *head)
{
	struct http_exchange *exchange = exchange_of(stream);

	if (!http_is_interim(head))
		exchange->status = head->status;
	else if (++exchange->n_interim > HTTP_INTERIM_MAX)
		http_exchange_fail(exchange,
				   HTTP_FAILURE(502, "bad_reply", "too many interim replies"));
	http_send_head(&stream->filter->guest, head);
}

static void on_reply_body(struct http_stream *stream, struct reader piece)
{
	exchange_of(stream)->bytes_received += piece.len;
	http_send_body(&stream->filter->guest, piece);
}

static void on_closed(struct http_stream *stream, const struct http_failure *failure)
{
	http_exchange_fail(exchange_of(stream), failure);
}

static void destroy_exchange(struct http_filter *filter)
{
	struct http_exchange *exchange = CONTAINER_OF(filter, struct http_exchange, filter);

	for (size_t i = 0; i < exchange->secrets.len / sizeof(char *); i++)
		free(((char **)exchange->secrets.data)[i]);
	buf_free(&exchange->secrets);
	budget_count(&exchange->counted, 0);
	wire_set_trim_soon(exchange->proxy->wires);
	free(exchange->request);
	free(exchange);
}

struct http_exchange *http_exchange_open(struct http_proxy *proxy, const struct http_route *route,
					 struct http_stream *stream)
{
	static const struct http_stream_ops request_ops = {
		.head = on_request_head,
		.body = on_request_body,
		.closed = on_closed,
	};
	static const struct http_stream_ops reply_ops = {
		.head = on_reply_head,
		.body = on_reply_body,
		.closed = on_closed,
	};
	struct http_exchange *exchange = xmalloc(sizeof(*exchange));

	*exchange = (struct http_exchange){
		.proxy = proxy,
		.route = *route,
		.id = http_proxy_record_id(proxy),
		.began_ms = now_ms(),
	};
	http_filter_init(&exchange->filter, &request_ops, &reply_ops, destroy_exchange);
	http_join(stream, &exchange->filter.guest);
	return exchange;
}

void http_exchange_used_secret(struct http_exchange *exchange, const char *name)
{
	for (size_t i = 0; i < exchange->secrets.len / sizeof(char *); i++)
		if (strcmp(((char **)exchange->secrets.data)[i], name) == 0)
			return;
	char *copy = xstrdup(name);
	buf_add(&exchange->secrets, &copy, sizeof(copy));
}

/* Ending one request may end others on its connection, so the walk is over a copy. */
static void judge_again(struct http_proxy *proxy)
{
	AUTO_BUF struct buf open = { 0 };
	struct http_exchange *exchange;

	LIST_FOREACH(exchange, &proxy->exchanges, link)
		buf_add(&open, &exchange, sizeof(exchange));
	for (size_t i = 0; i < open.len / sizeof(exchange); i++) {
		exchange = ((struct http_exchange **)open.data)[i];
		if (!exchange->concluded)
			judge(exchange);
	}
}

static int compile(const int *fds, struct policy **out)
{
	struct reader packed = { 0 }, floor = { 0 };
	int err = sealed_map(fds[0], POLICY_PACKED_MAX, &packed)
			  ?: sealed_map(fds[1], POLICY_PACKED_MAX, &floor)
			  ?: policy_compile(packed, floor, out);

	sealed_unmap(&packed);
	sealed_unmap(&floor);
	return err;
}

int http_proxy_on_configure(struct http_proxy *proxy, struct ipc_message *message)
{
	const Configure *configure = message->body;
	AUTO(policy_free) struct policy *policy = NULL;
	Applied applied = APPLIED__INIT;
	struct trust *trust = NULL;
	ProtobufCBinaryData ca =
		configure->sandbox ? configure->sandbox->ca_cert : (ProtobufCBinaryData){ 0 };
	int err = compile(message->fds, &policy)
			  ?: trust_new(policy_settings(policy)->tls, message->fds[2],
				       reader_of(ca.data, ca.len), &trust);

	if (err)
		return err;
	AUTO(policy_free) struct policy *old = proxy->policy;
	proxy->policy = MOVE(policy);
	if (!old) {
		proxy->next_record = configure->first_record;
		ipc_pause(proxy->daemon->policyd, false);
	}
	http_pool_set_trust(proxy->pool, trust);
	if (proxy->ops->configured)
		proxy->ops->configured(proxy);
	judge_again(proxy);
	applied.generation = configure->generation;
	ipc_send(proxy->daemon->policyd, &applied.base);
	wire_set_trim_soon(proxy->wires);
	return 0;
}

int http_proxy_on_grant(struct http_proxy *proxy, struct ipc_message *message)
{
	return http_pool_on_grant(proxy->pool, message->body, &message->fds[0]);
}

int http_proxy_on_revoke(struct http_proxy *proxy, struct ipc_message *message)
{
	const Revoke *revoke = message->body;

	wire_revoke(proxy->wires, revoke->id);
	return 0;
}

bool http_proxy_congested(const struct http_proxy *proxy)
{
	return ipc_backlog(proxy->daemon->policyd) > RECORDS_BACKLOG_MAX;
}

uint64_t http_proxy_record_id(struct http_proxy *proxy)
{
	return proxy->next_record++;
}

void http_proxy_prepare(void)
{
	CRYPTO_pre_sandbox_init();
	mallopt(M_MMAP_THRESHOLD, HEAP_SLACK);
	mallopt(M_TRIM_THRESHOLD, HEAP_SLACK);
}

void http_proxy_init(struct http_proxy *proxy, struct daemon *daemon,
		     const struct http_proxy_ops *ops)
{
	*proxy = (struct http_proxy){ .ops = ops, .daemon = daemon };
	turn_init(daemon->base);
	proxy->wires = wire_set_new(daemon->base, daemon->policyd);
	proxy->pool = http_pool_new(proxy->wires);
	ipc_pause(daemon->policyd, true);
}
