/*
 * Paces a request through substitute.c. Distrusts the request: a body that is nothing but
 * placeholders grows many times over, so it is rewritten a slice at a time, as the origin takes it.
 */
#include "secretd/request.h"

#include <stdlib.h>

#include "secretd/substitute.h"

#define SLICE_MAX (64 * 1024)
/* Roughly the most that one slice may become. */
#define SLICE_GROWN_MAX (1 << 20)

struct request {
	struct http_filter filter;
	struct substitution substitution;
	struct body_substitution body;
	bool rewriting, ended;
	struct http_head *waiting; /* the head, while its body is gathered */
	struct http_head *trailers;
	struct buf input;
	size_t reserved;
	struct turn_task pump;
};

static size_t reserved_in_all;

static struct request *request_of(struct http_stream *stream)
{
	return HTTP_FILTER_OF(stream, struct request, filter);
}

static bool failed(struct request *r)
{
	if (r->substitution.failure)
		http_filter_close(&r->filter, r->substitution.failure);
	return r->filter.closed;
}

static void send_head(struct request *r, const struct http_head *head, int64_t length)
{
	AUTO_EDIT struct edit edit;

	edit_begin(&edit, head, r->substitution.exchange->decision.n_inject);
	edit.head.length = length;
	if (r->waiting)
		edit_remove(&edit, "expect");
	substitute_head(&r->substitution, &edit);
	if (!failed(r))
		http_send_head(&r->filter.origin, &edit.head);
}

static size_t slice_size(const struct request *r)
{
	const struct lease *lease = r->substitution.lease;
	size_t shortest = MIN(lease->now.keyring->placeholders->shortest, SLICE_MAX);

	return MIN(SLICE_MAX, shortest * (1 + SLICE_GROWN_MAX / (1 + lease->reach)));
}

static void send_slice(struct request *r, struct reader slice, bool last)
{
	AUTO_WIPE struct buf out = { 0 };

	substitute_body(&r->substitution, &r->body, slice, last, &out);
	if (!failed(r))
		http_send_body(&r->filter.origin, buf_reader(&out));
}

/* Returns how much of `text` the origin had room for. */
static size_t send_slices(struct request *r, struct reader text)
{
	size_t len = text.len;

	while (text.len && !r->filter.origin.paused && !r->filter.closed)
		send_slice(r, reader_take(&text, MIN(text.len, slice_size(r))), false);
	return len - text.len;
}

static void push_back(struct request *r)
{
	http_pause(&r->filter.guest, !r->waiting && (r->filter.origin.paused || r->input.len));
}

static void pump(struct turn_task *task)
{
	struct request *r = CONTAINER_OF(task, struct request, pump);

	if (r->waiting || r->filter.closed)
		return;
	buf_consume(&r->input, send_slices(r, buf_reader(&r->input)));
	push_back(r);
	if (r->input.len || r->filter.closed)
		return;
	buf_free(&r->input);
	reserved_in_all -= r->reserved;
	r->reserved = 0;
	if (r->ended && r->filter.origin.sent == HTTP_PHASE_BODY) {
		send_slice(r, HTTP_TEXT(""), true);
		http_send_end(&r->filter.origin, r->trailers);
	}
}

static void gather(struct request *r, const struct http_head *head)
{
	if (reserved_in_all + head->length > REQUEST_BODIES_MAX) {
		http_filter_close(&r->filter,
				  HTTP_FAILURE(503, "too_many_bodies",
					       "bodies that wait for a secret exceed 256 MiB"));
		return;
	}
	r->reserved = head->length;
	reserved_in_all += r->reserved;
	r->waiting = http_head_copy(head);
	push_back(r);
	/* The origin cannot invite the body: it hears nothing until that is here. */
	if (http_text_is(head_value(head, "expect"), "100-continue"))
		http_send_head(&r->filter.guest,
			       &(struct http_head){ .status = 100,
						    .reason = HTTP_TEXT("Continue"),
						    .length = HTTP_LENGTH_UNKNOWN,
						    .bodiless = true });
}

static void send_gathered(struct request *r)
{
	struct body_substitution measure = { BODY_MEASURE, r->body.media, { 0 } };
	struct reader text = buf_reader(&r->input);
	size_t length = 0;

	while (text.len) {
		struct reader slice = reader_take(&text, MIN(text.len, SLICE_MAX));

		length += substitute_body(&r->substitution, &measure, slice, !text.len, NULL);
	}
	send_head(r, r->waiting, length);
	free(MOVE(r->waiting));
}

static void on_head(struct http_stream *stream, const struct http_head *head)
{
	struct request *r = request_of(stream);

	lease_renew(r->substitution.lease);
	r->rewriting = substitute_wants_body(&r->substitution, head);
	if (r->rewriting) {
		r->body.media = head_media(head);
		r->body.treatment = head->length > REQUEST_BODY_MAX ? BODY_REFUSE : BODY_REWRITE;
	}
	if (r->rewriting && head->length > 0 && head->length <= REQUEST_BODY_MAX)
		gather(r, head);
	else
		send_head(r, head, head->length);
}

static void on_body(struct http_stream *stream, struct reader piece)
{
	struct request *r = request_of(stream);

	if (!r->rewriting) {
		http_send_body(&r->filter.origin, piece);
		return;
	}
	if (!r->waiting && !r->input.len)
		reader_take(&piece, send_slices(r, piece));
	buf_add(&r->input, piece.data, piece.len);
	push_back(r);
}

static void on_end(struct http_stream *stream, const struct http_head *trailers)
{
	struct request *r = request_of(stream);

	if (!r->rewriting) {
		http_send_end(&r->filter.origin, trailers);
		return;
	}
	r->ended = true;
	r->trailers = http_head_copy(trailers);
	if (r->waiting)
		send_gathered(r);
	turn_defer(&r->pump);
}

static void on_origin_pause(struct http_stream *stream)
{
	struct request *r = request_of(stream);

	push_back(r);
	if (r->rewriting)
		turn_defer(&r->pump);
}

static void destroy(struct http_filter *filter)
{
	struct request *r = CONTAINER_OF(filter, struct request, filter);

	turn_cancel(&r->pump);
	reserved_in_all -= r->reserved;
	buf_free(&r->input);
	buf_free(&r->body.held);
	free(r->waiting);
	free(r->trailers);
	free(r);
}

struct http_filter *request_filter_new(struct http_exchange *exchange, struct lease *lease,
				       const struct http_assurance *assurance)
{
	static const struct http_stream_ops guest_ops = { .head = on_head,
							  .body = on_body,
							  .end = on_end };
	static const struct http_stream_ops origin_ops = { .pause = on_origin_pause };
	struct request *r = xmalloc(sizeof(*r));

	*r = (struct request){ .substitution = { exchange, lease, *assurance, NULL },
			       .pump.run = pump };
	http_filter_init(&r->filter, &guest_ops, &origin_ops, destroy);
	return &r->filter;
}
