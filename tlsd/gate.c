#include "tlsd/gate.h"

#include <stdlib.h>

struct gate {
	struct http_filter filter;
	struct gate_queue *queue; /* NULL once it is open */
	TAILQ_ENTRY(gate) link;
	gate_try_fn *attempt;
	void *arg;
	struct http_hold hold;
};

static struct gate *gate_of(struct http_stream *stream)
{
	return HTTP_FILTER_OF(stream, struct gate, filter);
}

static void move_to(struct gate *gate, struct gate_queue *queue)
{
	if (gate->queue)
		TAILQ_REMOVE(gate->queue, gate, link);
	gate->queue = queue;
	if (queue)
		TAILQ_INSERT_TAIL(queue, gate, link);
}

static void on_head(struct http_stream *stream, const struct http_head *head)
{
	http_hold_head(&gate_of(stream)->hold, head);
}

static void on_body(struct http_stream *stream, struct reader piece)
{
	struct gate *gate = gate_of(stream);

	if (!gate->queue) {
		http_send_body(&gate->filter.origin, piece);
		return;
	}
	http_hold_body(&gate->hold, piece);
	http_pause(stream, true);
}

static void on_end(struct http_stream *stream, const struct http_head *trailers)
{
	struct gate *gate = gate_of(stream);

	if (gate->queue)
		http_hold_end(&gate->hold, trailers);
	else
		http_send_end(&gate->filter.origin, trailers);
}

static void on_closed(struct http_stream *stream, const struct http_failure *failure)
{
	move_to(gate_of(stream), NULL);
	http_filter_close(stream->filter, failure);
}

static void destroy(struct http_filter *filter)
{
	struct gate *gate = CONTAINER_OF(filter, struct gate, filter);

	http_hold_free(&gate->hold);
	free(gate);
}

void gate_add(struct gate_queue *queue, struct http_stream *stream, gate_try_fn *attempt, void *arg)
{
	static const struct http_stream_ops ops = {
		.head = on_head,
		.body = on_body,
		.end = on_end,
		.closed = on_closed,
	};
	struct gate *gate = NEW(struct gate);

	http_filter_init(&gate->filter, &ops, NULL, destroy);
	gate->attempt = attempt;
	gate->arg = arg;
	move_to(gate, queue);
	http_join(stream, &gate->filter.guest);
}

void gate_retry(struct gate_queue *queue)
{
	struct gate_queue due = TAILQ_HEAD_INITIALIZER(due);
	struct gate *gate;

	/* Opening one gate may close any other, which then leaves whichever queue it is in. */
	while ((gate = TAILQ_FIRST(queue)))
		move_to(gate, &due);
	while ((gate = TAILQ_FIRST(&due))) {
		move_to(gate, queue);
		if (!gate->attempt(gate->arg, &gate->filter.origin, gate->hold.head))
			continue;
		move_to(gate, NULL);
		http_pause(&gate->filter.guest, false);
		http_hold_replay(&gate->hold, &gate->filter.origin);
		http_hold_free(&gate->hold);
	}
}
