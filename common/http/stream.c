/* Carries calls between the parties of a stream, and holds each to the order and the length. */
#include "common/http/stream.h"

static const struct http_failure out_of_order = {
	.status = 502,
	.code = "bad_framing",
	.reason = "a message is cut short, out of order or longer than it declared",
};

static struct http_stream *other_side(struct http_stream *side)
{
	struct http_filter *filter = side->filter;

	return side == &filter->guest ? &filter->origin : &filter->guest;
}

static void tell_closed(struct http_stream *stream, const struct http_failure *failure)
{
	if (stream->ops->closed)
		stream->ops->closed(stream, failure);
	else
		http_filter_close(stream->filter, failure);
}

static void break_off(struct http_stream *stream)
{
	http_close(stream, &out_of_order);
	tell_closed(stream, &out_of_order);
}

void http_join(struct http_stream *a, struct http_stream *b)
{
	*a = (struct http_stream){ .ops = a->ops, .filter = a->filter, .peer = b };
	*b = (struct http_stream){ .ops = b->ops, .filter = b->filter, .peer = a };
}

void http_send_head(struct http_stream *stream, const struct http_head *head)
{
	struct http_stream *peer = stream->peer;

	if (!peer)
		return;
	if (stream->sent != HTTP_PHASE_HEAD) {
		break_off(stream);
		return;
	}
	if (!http_is_interim(head)) {
		stream->sent = HTTP_PHASE_BODY;
		stream->unsent = head->bodiless ? 0 : head->length;
	}
	if (peer->ops->head)
		peer->ops->head(peer, head);
	else
		http_send_head(other_side(peer), head);
}

void http_send_body(struct http_stream *stream, struct reader piece)
{
	struct http_stream *peer = stream->peer;

	if (!peer || !piece.len)
		return;
	if (stream->sent != HTTP_PHASE_BODY ||
	    (stream->unsent >= 0 && piece.len > (uint64_t)stream->unsent)) {
		break_off(stream);
		return;
	}
	if (stream->unsent > 0)
		stream->unsent -= piece.len;
	if (peer->ops->body)
		peer->ops->body(peer, piece);
	else
		http_send_body(other_side(peer), piece);
}

void http_send_end(struct http_stream *stream, const struct http_head *trailers)
{
	struct http_stream *peer = stream->peer;

	if (!peer)
		return;
	if (stream->sent != HTTP_PHASE_BODY || stream->unsent > 0) {
		break_off(stream);
		return;
	}
	stream->sent = HTTP_PHASE_ENDED;
	if (peer->ops->end)
		peer->ops->end(peer, trailers);
	else
		http_send_end(other_side(peer), trailers);
}

void http_pause(struct http_stream *stream, bool paused)
{
	struct http_stream *peer = stream->peer;

	if (!peer || peer->paused == paused)
		return;
	peer->paused = paused;
	if (peer->ops->pause)
		peer->ops->pause(peer);
	else
		http_pause(other_side(peer), paused);
}

void http_close(struct http_stream *stream, const struct http_failure *failure)
{
	struct http_stream *peer = stream->peer;

	if (!peer)
		return;
	if (!failure && stream->sent != HTTP_PHASE_ENDED)
		failure = &out_of_order;
	stream->peer = peer->peer = NULL;
	stream->paused = peer->paused = false;
	tell_closed(peer, failure);
}

static void reap(struct turn_task *task)
{
	struct http_filter *filter = CONTAINER_OF(task, struct http_filter, reaper);

	filter->destroy(filter);
}

void http_filter_init(struct http_filter *filter, const struct http_stream_ops *request_ops,
		      const struct http_stream_ops *reply_ops,
		      void (*destroy)(struct http_filter *filter))
{
	static const struct http_stream_ops pass_all;

	*filter = (struct http_filter){
		.guest = { .ops = request_ops ?: &pass_all, .filter = filter },
		.origin = { .ops = reply_ops ?: &pass_all, .filter = filter },
		.destroy = destroy,
		.reaper.run = reap,
	};
}

void http_filter_close(struct http_filter *filter, const struct http_failure *failure)
{
	if (filter->closed)
		return;
	filter->closed = true;
	turn_defer(&filter->reaper);
	http_close(&filter->origin, failure ?: &out_of_order);
	http_close(&filter->guest, failure);
}
