/*
 * Everything that an origin sends to the guest passes here. Distrusts it all, and the request.
 *
 * A compressed reply goes on decoded. Passing the original when it holds no value would mean
 * holding all of it, and its length would tell a guest how well a guess compresses beside a value.
 */
#include "secretd/reply.h"

#include <errno.h>
#include <stdlib.h>

#include "common/http/budget.h"
#include "secretd/coding.h"
#include "secretd/messages.h"

#define SLICE (32 * 1024)
/* Decoding may make a gathered reply this long before it streams after all. */
#define GATHERED_MAX (4 * REPLY_GATHER_MAX)

enum framing {
	FRAMING_NONE,
	FRAMING_WEBSOCKET,
	FRAMING_ENVELOPES,
};

struct reply {
	struct http_filter filter;
	struct lease lease;
	struct scrub scrub;
	enum framing framing;
	struct websocket websocket;
	struct envelopes envelopes;

	struct http_head *waiting; /* the head, while its body is gathered */
	struct buf output;
	size_t counted;

	struct decoder *decoder;
	struct buf input; /* not yet decoded, because the guest is slow */
	bool decoding;	  /* there is input, or the decoder may have more to give */
	bool ended, closing;
	struct http_head *trailers;
	struct turn_task pump;
};

static struct reply *reply_of(struct http_stream *stream)
{
	return HTTP_FILTER_OF(stream, struct reply, filter);
}

static void refuse(struct reply *r, const char *code, const char *reason)
{
	http_filter_close(&r->filter, HTTP_FAILURE(502, code, reason));
}

static void on_request(struct http_stream *stream, const struct http_head *head)
{
	AUTO_EDIT struct edit edit;

	edit_begin(&edit, head, 0);
	coding_restrict(&edit);
	http_send_head(&reply_of(stream)->filter.origin, &edit.head);
}

static bool scrub_part(const struct reply *r, struct edit *edit, struct reader *text)
{
	struct buf clean = { 0 };

	if (!scrub_text(&r->lease, *text, &clean))
		return false;
	*text = edit_keep(edit, buf_reader(&clean));
	buf_free(&clean);
	return true;
}

/* A placeholder may not fit where a value stood, as in a field's name. */
static bool scrub_head(struct reply *r, struct edit *edit,
		       const char *(*check)(const struct http_head *head))
{
	lease_renew(&r->lease);
	bool changed = scrub_part(r, edit, &edit->head.reason);

	for (size_t i = 0; i < edit->head.n_fields; i++) {
		changed |= scrub_part(r, edit, &edit->head.fields[i].name);
		changed |= scrub_part(r, edit, &edit->head.fields[i].value);
	}
	const char *fault = changed ? check(&edit->head) : NULL;
	if (fault)
		refuse(r, "unscrubbable_reply", fault);
	return !fault;
}

static void describe_decoded(struct edit *edit)
{
	static const char *const stale[] = { "content-encoding", "content-md5", "content-digest",
					     "repr-digest", "digest" };

	for (size_t i = 0; i < COUNT(stale); i++)
		edit_remove(edit, stale[i]);
	edit->head.length = HTTP_LENGTH_UNKNOWN;
}

static const char *unreadable(const struct http_head *head, enum coding coding)
{
	if (head->websocket && http_head_find(head, "sec-websocket-extensions"))
		return "the origin chose a WebSocket extension, which cannot be searched for "
		       "secrets";
	if (coding == CODING_UNREADABLE)
		return "the reply's Content-Encoding cannot be searched for secrets; "
		       "only gzip and deflate can";
	if (coding != CODING_NONE && head->status == 206)
		return "a part of a compressed reply cannot be searched for secrets";
	return NULL;
}

/* Sets the reply up for a body. Returns whether to gather it. */
static bool prepare_body(struct reply *r, struct http_head *head, enum coding coding,
			 int64_t declared)
{
	if (coding != CODING_NONE)
		r->decoder = decoder_new(coding);
	if (head->websocket)
		r->framing = FRAMING_WEBSOCKET;
	else if (head_media(head) == MEDIA_ENVELOPES)
		r->framing = FRAMING_ENVELOPES;
	r->scrub.same_length = r->framing == FRAMING_ENVELOPES || head->status == 206;
	if (r->framing == FRAMING_ENVELOPES)
		r->envelopes.coding = coding_of_messages(head);
	if (r->envelopes.coding != CODING_NONE)
		head->length = HTTP_LENGTH_UNKNOWN;
	if (r->scrub.same_length)
		return false;
	head->length = HTTP_LENGTH_UNKNOWN;
	return declared >= 0 && declared <= REPLY_GATHER_MAX && !budget_is_tight();
}

static void on_head(struct http_stream *stream, const struct http_head *head)
{
	struct reply *r = reply_of(stream);
	enum coding coding = head->status >= 200 ? coding_of(head) : CODING_NONE;
	bool has_body = !head->bodiless && !http_is_interim(head);
	const char *fault = has_body ? unreadable(head, coding) : NULL;
	AUTO_EDIT struct edit edit;

	edit_begin(&edit, head, 0);
	if (fault) {
		refuse(r, "unreadable_coding", fault);
		return;
	}
	if (coding != CODING_NONE)
		describe_decoded(&edit);
	bool gather = has_body && prepare_body(r, &edit.head, coding, head->length);

	if (!scrub_head(r, &edit, http_reply_check))
		return;
	if (gather)
		r->waiting = http_head_copy(&edit.head);
	else
		http_send_head(&r->filter.guest, &edit.head);
}

static void send_output(struct reply *r, bool last)
{
	if (r->waiting) {
		if (!last && r->output.len <= GATHERED_MAX)
			return;
		r->waiting->length = last ? (int64_t)r->output.len : HTTP_LENGTH_UNKNOWN;
		http_send_head(&r->filter.guest, r->waiting);
		free(MOVE(r->waiting));
	}
	http_send_body(&r->filter.guest, buf_reader(&r->output));
	buf_free(&r->output);
}

static void take_plain(struct reply *r, struct reader piece)
{
	const char *fault = NULL;

	lease_renew(&r->lease);
	if (r->framing == FRAMING_WEBSOCKET)
		fault = websocket_feed(&r->websocket, &r->scrub, piece, &r->output);
	else if (r->framing == FRAMING_ENVELOPES)
		fault = envelopes_feed(&r->envelopes, &r->scrub, piece, &r->output);
	else
		scrub_feed(&r->scrub, piece, false, &r->output);
	send_output(r, false);
	budget_count(&r->counted, r->output.len + r->scrub.held.len + r->websocket.frame.len +
					  r->envelopes.compressed.len);
	if (fault)
		refuse(r, "unreadable_message", fault);
	else if (budget_is_spent() && r->envelopes.compressed.len)
		refuse(r, "overloaded", "the sandbox's open replies exceed the maximum");
}

static void decode_slice(struct reply *r)
{
	uint8_t plain[SLICE];
	struct reader input = buf_reader(&r->input);
	ssize_t len = decoder_run(r->decoder, &input, plain, sizeof(plain));

	buf_consume(&r->input, r->input.len - input.len);
	r->decoding = r->input.len || len == sizeof(plain);
	if (len == -EFBIG)
		refuse(r, "compression_bomb", "the reply expands more than 200 times");
	else if (len < 0)
		refuse(r, "bad_coding", "the reply's compressed body is damaged");
	else if (len)
		take_plain(r, reader_of(plain, len));
	explicit_bzero(plain, len < 0 ? sizeof(plain) : (size_t)len);
}

static void finish(struct reply *r, const struct http_head *trailers)
{
	AUTO_EDIT struct edit edit;

	edit_begin(&edit, trailers ?: &(struct http_head){ 0 }, 0);
	if ((r->decoder && !decoder_complete(r->decoder)) || r->websocket.in_payload ||
	    r->envelopes.compressed.len) {
		refuse(r, "bad_coding", "the reply's body is cut short");
		return;
	}
	if (!scrub_head(r, &edit, http_trailers_check))
		return;
	/* What is held of an unfinished WebSocket message has no frame to go in. */
	if (r->framing != FRAMING_WEBSOCKET)
		scrub_feed(&r->scrub, HTTP_TEXT(""), true, &r->output);
	send_output(r, true);
	http_send_end(&r->filter.guest, trailers ? &edit.head : NULL);
}

static void push_back(struct reply *r)
{
	http_pause(&r->filter.origin, r->filter.guest.paused || r->decoding);
}

static void decode(struct reply *r)
{
	while (r->decoding && !r->filter.guest.paused && !r->filter.closed)
		decode_slice(r);
	push_back(r);
	if (!r->decoding)
		buf_free(&r->input);
}

static void pump(struct turn_task *task)
{
	struct reply *r = CONTAINER_OF(task, struct reply, pump);

	decode(r);
	if (r->decoding || r->filter.closed)
		return;
	if (r->ended) {
		r->ended = false;
		finish(r, r->trailers);
	}
	if (r->closing)
		http_filter_close(&r->filter, NULL);
}

static void on_body(struct http_stream *stream, struct reader piece)
{
	struct reply *r = reply_of(stream);

	if (!r->decoder) {
		take_plain(r, piece);
		return;
	}
	buf_add(&r->input, piece.data, piece.len);
	r->decoding = true;
	decode(r);
}

static void on_end(struct http_stream *stream, const struct http_head *trailers)
{
	struct reply *r = reply_of(stream);

	if (!r->decoding) {
		finish(r, trailers);
		return;
	}
	r->ended = true;
	r->trailers = http_head_copy(trailers);
}

static void on_origin_closed(struct http_stream *stream, const struct http_failure *failure)
{
	struct reply *r = reply_of(stream);

	if (!failure && r->ended)
		r->closing = true;
	else
		http_filter_close(&r->filter, failure);
}

static void on_guest_pause(struct http_stream *stream)
{
	struct reply *r = reply_of(stream);

	push_back(r);
	if (r->decoding)
		turn_defer(&r->pump);
}

static void destroy(struct http_filter *filter)
{
	struct reply *r = CONTAINER_OF(filter, struct reply, filter);

	turn_cancel(&r->pump);
	budget_count(&r->counted, 0);
	lease_free(&r->lease);
	scrub_free(&r->scrub);
	websocket_free(&r->websocket);
	envelopes_free(&r->envelopes);
	decoder_free(r->decoder);
	buf_free(&r->input);
	buf_free(&r->output);
	free(r->waiting);
	free(r->trailers);
	free(r);
}

struct http_filter *reply_filter_new(const struct lease *lease, struct lease **kept)
{
	static const struct http_stream_ops guest_ops = { .head = on_request,
							  .pause = on_guest_pause };
	static const struct http_stream_ops origin_ops = {
		.head = on_head, .body = on_body, .end = on_end, .closed = on_origin_closed
	};
	struct reply *r = xmalloc(sizeof(*r));

	*r = (struct reply){ .lease = *lease, .scrub.lease = &r->lease, .pump.run = pump };
	http_filter_init(&r->filter, &guest_ops, &origin_ops, destroy);
	*kept = &r->lease;
	return &r->filter;
}
