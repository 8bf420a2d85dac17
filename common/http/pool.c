/* Matches requests with connections, and keeps the start of each until it is known to have gone. */
#include <stdlib.h>

#include "common/http/origin.h"

/* A request with more body than this is not sent again. */
#define RETRY_BODY_MAX (64 * 1024)
#define ATTEMPTS_MAX 3

struct pool_request {
	struct http_filter filter;
	struct http_pool *pool;
	struct origin_key key;
	uint64_t flow;
	http_pool_filter_fn *make_filter;
	void *arg;
	struct http_hold hold;
	bool whole; /* the hold has all that came so far, and no reply has begun */
	unsigned attempts;
	struct origin *waits_at;
	TAILQ_ENTRY(pool_request) link;
};

static struct pool_request *request_of(struct http_stream *stream)
{
	return HTTP_FILTER_OF(stream, struct pool_request, filter);
}

static void wake_origin(struct origin *origin)
{
	if (!origin->is_dormant)
		return;
	TAILQ_REMOVE(&origin->pool->dormant, origin, dormant_link);
	origin->pool->n_dormant--;
	origin->is_dormant = false;
}

static void forget_origin(struct origin *origin)
{
	wake_origin(origin);
	turn_cancel(&origin->task);
	table_remove(&origin->pool->origins, &origin->node);
	SSL_SESSION_free(origin->session);
	free(origin);
}

static void tend_origin(struct turn_task *task)
{
	struct origin *origin = CONTAINER_OF(task, struct origin, task);
	struct http_pool *pool = origin->pool;

	origin_serve(origin);
	if (origin->n_connections || origin->n_waiting || origin->is_dormant)
		return;
	origin->is_dormant = true;
	TAILQ_INSERT_TAIL(&pool->dormant, origin, dormant_link);
	if (++pool->n_dormant > POOL_DORMANT_MAX)
		forget_origin(TAILQ_FIRST(&pool->dormant));
}

static struct origin *find_origin(struct http_pool *pool, const struct origin_key *key)
{
	size_t key_len = offsetof(struct origin_key, name.text) + key->name.len;
	struct origin *origin = TABLE_FIND(&pool->origins, key, key_len, struct origin, node);

	if (origin) {
		wake_origin(origin);
		return origin;
	}
	origin = NEW(struct origin);
	origin->pool = pool;
	origin->key = *key;
	origin->task.run = tend_origin;
	origin->multiplexes = key->h2c || (key->tls && !key->h1_only);
	TAILQ_INIT(&origin->waiting);
	table_add(&pool->origins, &origin->node, &origin->key, key_len);
	return origin;
}

static void wait_at(struct origin *origin, struct pool_request *request)
{
	request->waits_at = origin;
	TAILQ_INSERT_TAIL(&origin->waiting, request, link);
	origin->n_waiting++;
	turn_defer(&origin->task);
}

static void stop_waiting(struct pool_request *request)
{
	struct origin *origin = MOVE(request->waits_at);

	if (!origin)
		return;
	TAILQ_REMOVE(&origin->waiting, request, link);
	origin->n_waiting--;
}

static void stop_holding(struct pool_request *request)
{
	request->whole = false;
	http_hold_free(&request->hold);
}

static void attach(struct pool_request *request, struct connection *connection)
{
	struct http_stream *side = &request->filter.origin;
	struct http_filter *filter = NULL;

	if (request->make_filter)
		filter = request->make_filter(request->arg, &connection->assurance);
	if (filter) {
		http_join(side, &filter->guest);
		side = &filter->origin;
	}
	http_join(side, connection->client.open(connection->client.codec));
	request->attempts++;
	http_pause(&request->filter.guest, false);
	http_hold_replay(&request->hold, &request->filter.origin);
}

void origin_serve(struct origin *origin)
{
	struct pool_request *request;

	while ((request = TAILQ_FIRST(&origin->waiting)) && !LIST_EMPTY(&origin->ready)) {
		stop_waiting(request);
		attach(request, LIST_FIRST(&origin->ready));
	}
	if (origin->multiplexes) {
		if (request && !origin->n_connecting)
			connection_dial(origin, request->flow);
		return;
	}
	/* The latest requests are the ones that no dial was made for. */
	request = TAILQ_LAST(&origin->waiting, pool_requests);
	while (origin->n_connecting < origin->n_waiting) {
		connection_dial(origin, request->flow);
		request = TAILQ_PREV(request, pool_requests, link);
	}
}

void origin_fail(struct origin *origin, const struct http_failure *failure)
{
	while (origin->n_waiting > origin->n_connecting) {
		struct pool_request *request = TAILQ_FIRST(&origin->waiting);

		stop_waiting(request);
		http_filter_close(&request->filter, failure);
	}
}

static void on_request_head(struct http_stream *stream, const struct http_head *head)
{
	struct pool_request *request = request_of(stream);

	request->key.h1_only = head->websocket;
	request->key.h2c &= !head->websocket;
	http_hold_head(&request->hold, head);
	struct origin *origin = find_origin(request->pool, &request->key);
	if (origin->n_waiting || LIST_EMPTY(&origin->ready))
		wait_at(origin, request);
	else
		attach(request, LIST_FIRST(&origin->ready));
}

static void on_request_body(struct http_stream *stream, struct reader piece)
{
	struct pool_request *request = request_of(stream);

	if (!request->waits_at && request->hold.body.len + piece.len > RETRY_BODY_MAX)
		stop_holding(request);
	if (request->whole)
		http_hold_body(&request->hold, piece);
	if (request->waits_at)
		http_pause(stream, true);
	else
		http_send_body(&request->filter.origin, piece);
}

static void on_request_end(struct http_stream *stream, const struct http_head *trailers)
{
	struct pool_request *request = request_of(stream);

	if (request->whole)
		http_hold_end(&request->hold, trailers);
	http_send_end(&request->filter.origin, trailers);
}

static void on_request_closed(struct http_stream *stream, const struct http_failure *failure)
{
	stop_waiting(request_of(stream));
	http_filter_close(stream->filter, failure);
}

/* The hold stays: a filter may answer from inside the replay. */
static void on_reply_head(struct http_stream *stream, const struct http_head *head)
{
	request_of(stream)->whole = false;
	http_send_head(&stream->filter->guest, head);
}

static bool may_retry(const struct pool_request *request, const struct http_failure *failure)
{
	if (!failure || !request->whole || request->attempts == ATTEMPTS_MAX)
		return false;
	struct reader method = request->hold.head->method;
	bool harmless = reader_equals(method, "GET") || reader_equals(method, "HEAD") ||
			reader_equals(method, "OPTIONS");

	return failure->retry == HTTP_RETRY_SAFE ||
	       (failure->retry == HTTP_RETRY_IDEMPOTENT && harmless);
}

/* Whatever killed one kept connection has probably killed those that were kept longer. */
static void close_idle(struct origin *origin)
{
	for (struct connection *next, *each = LIST_FIRST(&origin->ready); each; each = next) {
		next = LIST_NEXT(each, ready_link);
		if (each->is_idle)
			connection_close(each, "it was idle");
	}
}

static void on_reply_closed(struct http_stream *stream, const struct http_failure *failure)
{
	struct pool_request *request = request_of(stream);

	if (!may_retry(request, failure)) {
		http_filter_close(&request->filter, failure);
		return;
	}
	struct origin *origin = find_origin(request->pool, &request->key);
	if (request->attempts == ATTEMPTS_MAX - 1)
		close_idle(origin);
	wait_at(origin, request);
}

static void destroy_request(struct http_filter *filter)
{
	struct pool_request *request = CONTAINER_OF(filter, struct pool_request, filter);

	http_hold_free(&request->hold);
	free(request);
}

void http_pool_open(struct http_pool *pool, const struct http_route *route,
		    struct http_stream *stream, http_pool_filter_fn *filter, void *arg)
{
	static const struct http_stream_ops request_ops = {
		.head = on_request_head,
		.body = on_request_body,
		.end = on_request_end,
		.closed = on_request_closed,
	};
	static const struct http_stream_ops reply_ops = {
		.head = on_reply_head,
		.closed = on_reply_closed,
	};
	struct pool_request *request = xmalloc(sizeof(*request));

	*request = (struct pool_request){
		.pool = pool,
		.key = { .to = route->to,
			 .tls = route->tls,
			 .h2c = route->h2c && !route->tls,
			 .pinned = route->pinned,
			 .name = route->name },
		.flow = route->flow,
		.make_filter = filter,
		.arg = arg,
		.whole = true,
	};
	http_filter_init(&request->filter, &request_ops, &reply_ops, destroy_request);
	http_join(stream, &request->filter.guest);
}
