/*
 * An HTTP/2 session on nghttp2. Distrusts the peer.
 *
 * A stream's window opens only as fast as its party takes the body. The connection's window never
 * closes, so one slow stream does not stall the others.
 */
#include "common/http/h2.h"

#include <stdlib.h>

#include "common/http/budget.h"
#include "common/timer.h"

#define FRAME_HEADER_SIZE 9
/* A stream that has carried this much gets the wide window. */
#define BULK_AFTER (32 * 1024)
/* Streams with the widest window. Should all stall at once, they must fit the budget with ease. */
#define WIDEST_MAX 8
/* A smaller piece is cheaper to copy than to frame at once. */
#define LEND_MIN 4096
/* Reading stops while the peer leaves this many frames unread. */
#define FRAMES_QUEUED_MAX 4096
/* Header compression lets a few frames expand a thousandfold. */
#define BLOCK_ABUSE_SIZE (4 * HTTP_HEAD_MAX)

static size_t n_widest;

static void tell_role(struct h2_session *session)
{
	if (session->role->changed && session->wire)
		session->role->changed(session);
}

static void destroy_stream(struct turn_task *task)
{
	struct h2_stream *stream = CONTAINER_OF(task, struct h2_stream, reaper);

	n_widest -= stream->widest;
	budget_count(&stream->counted, 0);
	buf_free(&stream->out);
	event_drop(&stream->continue_timer);
	free(stream->trailers);
	free(stream);
}

static void remove_stream(struct h2_stream *stream, const struct http_failure *failure)
{
	struct h2_session *session = stream->session;
	bool answered = !session->role->is_server && stream->incoming == HTTP_PHASE_ENDED;

	LIST_REMOVE(stream, link);
	session->n_streams--;
	session->n_answered += answered;
	turn_defer(&stream->reaper);
	tell_role(session);
	http_close(&stream->stream, answered ? NULL : failure);
}

static void destroy_session(struct turn_task *task)
{
	struct h2_session *session = CONTAINER_OF(task, struct h2_session, reaper);

	nghttp2_session_del(session->nghttp2);
	buf_free(&session->block);
	free(session);
}

void h2_session_end(struct h2_session *session, void (*how)(struct wire *wire), const char *why)
{
	struct http_failure failure = *HTTP_FAILURE(502, "origin_closed", why);

	if (!session->wire)
		return;
	how(MOVE(session->wire));
	turn_defer(&session->reaper);
	if (session->role->changed)
		session->role->changed(session);
	for (struct h2_stream *stream; (stream = LIST_FIRST(&session->streams));) {
		failure.retry = HTTP_RETRY_NEVER;
		if (!stream->id)
			failure.retry = HTTP_RETRY_SAFE;
		else if (session->n_answered && !stream->heard)
			failure.retry = HTTP_RETRY_IDEMPOTENT;
		remove_stream(stream, &failure);
	}
}

void h2_stream_reset(struct h2_stream *stream, const struct http_failure *failure)
{
	struct h2_session *session = stream->session;

	nghttp2_submit_rst_stream(session->nghttp2, NGHTTP2_FLAG_NONE, stream->id,
				  session->role->is_server ? NGHTTP2_INTERNAL_ERROR
							   : NGHTTP2_CANCEL);
	wire_wake(session->wire);
	http_close(&stream->stream, failure);
}

static struct h2_stream *find_stream(struct h2_session *session, int32_t id)
{
	return session->wire ? nghttp2_session_get_stream_user_data(session->nghttp2, id) : NULL;
}

/* Toward the wire. */

static void send_frames(struct h2_session *session)
{
	if (session->inside)
		return;
	session->inside = true;
	int err = nghttp2_session_send(session->nghttp2);
	session->inside = false;
	if (err)
		h2_session_end(session, wire_abort, nghttp2_strerror(err));
}

static ssize_t on_send(UNUSED nghttp2_session *nghttp2, const uint8_t *data, size_t len,
		       UNUSED int flags, void *arg)
{
	struct h2_session *session = arg;

	if (!session->wire || wire_is_full(session->wire))
		return NGHTTP2_ERR_WOULDBLOCK;
	wire_write(session->wire, reader_of(data, len));
	return len;
}

static ssize_t on_data_wanted(nghttp2_session *nghttp2, int32_t id, UNUSED uint8_t *space,
			      size_t room, uint32_t *flags, nghttp2_data_source *source,
			      UNUSED void *arg)
{
	struct h2_stream *stream = source->ptr;
	size_t ready = stream->out.len + stream->lent.len;

	/* A frame that is promised here is always written at once: the piece may be only lent. */
	if (!stream->session->wire || wire_is_full(stream->session->wire))
		return NGHTTP2_ERR_PAUSE;
	stream->deferred = !ready && stream->outgoing != HTTP_PHASE_ENDED;
	if (stream->deferred)
		return NGHTTP2_ERR_DEFERRED;
	*flags = NGHTTP2_DATA_FLAG_NO_COPY;
	if (ready > room || stream->outgoing != HTTP_PHASE_ENDED)
		return MIN(ready, room);
	*flags |= NGHTTP2_DATA_FLAG_EOF;
	if (stream->trailers) {
		struct h2_fields fields = h2_fields_of(stream->trailers, false);

		*flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
		if (nghttp2_submit_trailer(nghttp2, id, fields.list, fields.count))
			return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
	}
	return ready;
}

static int on_send_data(UNUSED nghttp2_session *nghttp2, UNUSED nghttp2_frame *frame,
			const uint8_t *header, size_t len, nghttp2_data_source *source, void *arg)
{
	struct h2_session *session = arg;
	struct h2_stream *stream = source->ptr;

	wire_write(session->wire, reader_of(header, FRAME_HEADER_SIZE));
	if (stream->lent.len) {
		wire_write(session->wire, reader_take(&stream->lent, len));
		return 0;
	}
	wire_write(session->wire, reader_of(stream->out.data, len));
	buf_consume(&stream->out, len);
	budget_count(&stream->counted, stream->out.len);
	if (!stream->out.len)
		buf_free(&stream->out);
	if (!budget_queue_is_full(2 * stream->out.len))
		http_pause(&stream->stream, false);
	return 0;
}

nghttp2_data_provider h2_stream_provider(struct h2_stream *stream)
{
	return (nghttp2_data_provider){ .source.ptr = stream, .read_callback = on_data_wanted };
}

static void announce_output(struct h2_stream *stream)
{
	if (stream->deferred)
		nghttp2_session_resume_data(stream->session->nghttp2, stream->id);
	stream->deferred = false;
	wire_wake(stream->session->wire);
}

static void on_head_to_send(struct http_stream *party, const struct http_head *head)
{
	struct h2_stream *stream = CONTAINER_OF(party, struct h2_stream, stream);

	wire_wake(stream->session->wire);
	stream->session->role->head_to_send(party, head);
}

static void on_body_to_send(struct http_stream *party, struct reader piece)
{
	struct h2_stream *stream = CONTAINER_OF(party, struct h2_stream, stream);

	if (stream->outgoing != HTTP_PHASE_BODY)
		return;
	announce_output(stream);
	if (!stream->out.len && piece.len >= LEND_MIN) {
		stream->lent = piece;
		send_frames(stream->session);
		piece = stream->lent;
		stream->lent = reader_of(NULL, 0);
	}
	buf_add(&stream->out, piece.data, piece.len);
	budget_count(&stream->counted, stream->out.len);
	if (piece.len && party->peer && budget_is_spent())
		h2_stream_reset(stream, BUDGET_FAILURE);
	else if (budget_queue_is_full(stream->out.len))
		http_pause(party, true);
}

static void on_end_to_send(struct http_stream *party, const struct http_head *trailers)
{
	struct h2_stream *stream = CONTAINER_OF(party, struct h2_stream, stream);

	stream->outgoing = HTTP_PHASE_ENDED;
	stream->trailers = http_head_copy(trailers);
	announce_output(stream);
}

static void give_credit(struct h2_stream *stream)
{
	if (stream->stream.paused || !stream->uncredited || !stream->session->wire)
		return;
	nghttp2_session_consume_stream(stream->session->nghttp2, stream->id, stream->uncredited);
	stream->uncredited = 0;
	wire_wake(stream->session->wire);
}

static void on_pause(struct http_stream *party)
{
	give_credit(CONTAINER_OF(party, struct h2_stream, stream));
}

/* A whole reply is still delivered, and the rest of its request is read and dropped. */
static void on_party_closed(struct http_stream *party, UNUSED const struct http_failure *failure)
{
	struct h2_stream *stream = CONTAINER_OF(party, struct h2_stream, stream);
	bool is_server = stream->session->role->is_server;

	if (!stream->session->wire)
		return;
	if (!stream->id)
		remove_stream(stream, NULL);
	else if (stream->outgoing == HTTP_PHASE_ENDED &&
		 (is_server || stream->incoming == HTTP_PHASE_ENDED))
		give_credit(stream);
	else
		h2_stream_reset(stream, NULL);
}

struct h2_stream *h2_stream_new(struct h2_session *session)
{
	static const struct http_stream_ops ops = {
		on_head_to_send, on_body_to_send, on_end_to_send, on_pause, on_party_closed,
	};
	struct h2_stream *stream = NEW(struct h2_stream);

	stream->stream.ops = &ops;
	stream->session = session;
	stream->reaper.run = destroy_stream;
	LIST_INSERT_HEAD(&session->streams, stream, link);
	session->n_streams++;
	tell_role(session);
	return stream;
}

/* From the wire. */

static int on_begin_headers(nghttp2_session *nghttp2, const nghttp2_frame *frame, void *arg)
{
	struct h2_session *session = arg;

	buf_consume(&session->block, session->block.len);
	session->block_size = session->block_fields = 0;
	if (session->wire && frame->hd.type == NGHTTP2_HEADERS &&
	    frame->headers.cat == NGHTTP2_HCAT_REQUEST) {
		struct h2_stream *stream = h2_stream_new(session);

		stream->id = frame->hd.stream_id;
		nghttp2_session_set_stream_user_data(nghttp2, stream->id, stream);
	}
	return 0;
}

static int on_header(UNUSED nghttp2_session *nghttp2, UNUSED const nghttp2_frame *frame,
		     const uint8_t *name, size_t name_len, const uint8_t *value, size_t value_len,
		     UNUSED uint8_t flags, void *arg)
{
	struct h2_session *session = arg;

	h2_block_add(session, reader_of(name, name_len), reader_of(value, value_len));
	return session->block_size > BLOCK_ABUSE_SIZE ? NGHTTP2_ERR_CALLBACK_FAILURE : 0;
}

static void end_incoming(struct h2_stream *stream, const struct http_head *trailers)
{
	stream->incoming = HTTP_PHASE_ENDED;
	http_send_end(&stream->stream, trailers);
}

static void take_block(struct h2_stream *stream, bool ends)
{
	struct http_head head;
	bool fits = h2_block_read(stream->session, &head);

	stream->heard = true;
	if (stream->incoming == HTTP_PHASE_HEAD) {
		head.bodiless = ends;
		if (!http_is_interim(&head))
			stream->incoming = HTTP_PHASE_BODY;
		stream->session->role->head_received(stream, fits ? &head : NULL);
		if (ends)
			end_incoming(stream, NULL);
		return;
	}
	const char *error = fits ? http_trailers_check(&head) : "the trailers are too large";
	if (error)
		h2_stream_reset(stream, HTTP_FAILURE(502, "bad_trailers", error));
	else
		end_incoming(stream, &head);
}

/* If a request ends after its reply, curl 7.88 misses that it is over until a frame arrives. */
static void wake_late_sender(struct h2_stream *stream)
{
	struct h2_session *session = stream->session;

	if (session->role->is_server &&
	    nghttp2_session_get_stream_local_close(session->nghttp2, stream->id) == 1)
		nghttp2_submit_ping(session->nghttp2, NGHTTP2_FLAG_NONE, NULL);
}

static int on_frame(UNUSED nghttp2_session *nghttp2, const nghttp2_frame *frame, void *arg)
{
	struct h2_stream *stream = find_stream(arg, frame->hd.stream_id);
	bool ends = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;

	if (stream && ends)
		wake_late_sender(stream);
	if (stream && frame->hd.type == NGHTTP2_HEADERS)
		take_block(stream, ends);
	else if (stream && frame->hd.type == NGHTTP2_DATA && ends)
		end_incoming(stream, NULL);
	else if (frame->hd.type == NGHTTP2_SETTINGS || frame->hd.type == NGHTTP2_GOAWAY)
		tell_role(arg);
	return 0;
}

static void set_window(const struct h2_stream *stream, int32_t window)
{
	nghttp2_session_set_local_window_size(stream->session->nghttp2, NGHTTP2_FLAG_NONE,
					      stream->id, window);
}

static void widen(struct h2_stream *stream, size_t len)
{
	const struct h2_role *role = stream->session->role;

	if (budget_is_tight())
		return;
	if (stream->received < BULK_AFTER && stream->received + len >= BULK_AFTER)
		set_window(stream, role->wide_window);
	if (role->widest_window && stream->received > (uint64_t)role->wide_window &&
	    !stream->widest && n_widest < WIDEST_MAX) {
		set_window(stream, role->widest_window);
		stream->widest = true;
		n_widest++;
	}
}

static int on_data(nghttp2_session *nghttp2, UNUSED uint8_t flags, int32_t id, const uint8_t *data,
		   size_t len, void *arg)
{
	struct h2_session *session = arg;
	struct h2_stream *stream = find_stream(session, id);

	nghttp2_session_consume_connection(nghttp2, len);
	if (!stream)
		return 0;
	widen(stream, len);
	stream->received += len;
	stream->uncredited += len;
	http_send_body(&stream->stream, reader_of(data, len));
	give_credit(stream);
	return 0;
}

static int on_stream_close(UNUSED nghttp2_session *nghttp2, int32_t id, uint32_t code, void *arg)
{
	struct h2_stream *stream = find_stream(arg, id);
	struct http_failure failure = *HTTP_FAILURE(502, "stream_reset", NULL);

	if (!stream)
		return 0;
	failure.reason = nghttp2_http2_strerror(code);
	if (code == NGHTTP2_REFUSED_STREAM && !stream->heard)
		failure.retry = HTTP_RETRY_SAFE;
	remove_stream(stream, &failure);
	return 0;
}

static void on_input(void *arg, struct reader *bytes)
{
	struct h2_session *session = arg;
	struct reader all = reader_take(bytes, bytes->len);

	wire_wake(session->wire);
	session->inside = true;
	ssize_t result = nghttp2_session_mem_recv(session->nghttp2, all.data, all.len);
	session->inside = false;
	if (result < 0)
		h2_session_end(session, wire_abort, nghttp2_strerror(result));
}

static void on_flush(void *arg)
{
	struct h2_session *session = arg;
	nghttp2_session *nghttp2 = session->nghttp2;

	send_frames(session);
	if (!session->wire)
		return;
	wire_pause(session->wire,
		   nghttp2_session_get_outbound_queue_size(nghttp2) > FRAMES_QUEUED_MAX);
	if (!nghttp2_session_want_read(nghttp2) && !nghttp2_session_want_write(nghttp2))
		h2_session_end(session, wire_finish, "the HTTP/2 connection was ended by GOAWAY");
	else if (session->wire->eof && !session->n_streams)
		h2_session_end(session, wire_finish, NULL);
	else if (session->wire->eof)
		h2_session_end(session, wire_abort, "the connection closed in mid-stream");
}

static void on_drained(void *arg)
{
	struct h2_session *session = arg;

	if (nghttp2_session_want_write(session->nghttp2))
		wire_wake(session->wire);
}

static void on_failed(void *arg, const char *why)
{
	h2_session_end(arg, wire_abort, why);
}

static void start_nghttp2(struct h2_session *session)
{
	nghttp2_session_callbacks *callbacks;
	nghttp2_option *options;

	if (nghttp2_session_callbacks_new(&callbacks) || nghttp2_option_new(&options))
		die("out of memory");
	nghttp2_session_callbacks_set_send_callback(callbacks, on_send);
	nghttp2_session_callbacks_set_send_data_callback(callbacks, on_send_data);
	nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
	nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
	nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
	nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
	nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
	nghttp2_option_set_no_auto_window_update(options, 1);
	nghttp2_option_set_no_closed_streams(options, 1);
	nghttp2_option_set_no_rfc9113_leading_and_trailing_ws_validation(options, 1);
	nghttp2_option_set_max_send_header_block_length(options, BLOCK_ABUSE_SIZE);
	if ((session->role->is_server ? nghttp2_session_server_new2 : nghttp2_session_client_new2)(
		    &session->nghttp2, callbacks, session, options))
		die("out of memory");
	nghttp2_session_callbacks_del(callbacks);
	nghttp2_option_del(options);
}

struct h2_session *h2_session_new(struct wire *wire, const struct h2_role *role, void *owner)
{
	static const struct wire_ops ops = {
		.input = on_input,
		.failed = on_failed,
		.flush = on_flush,
		.drained = on_drained,
	};
	static const nghttp2_settings_entry settings[] = {
		{ NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, HTTP2_STREAMS_MAX },
		{ NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, HTTP_HEAD_MAX },
		{ NGHTTP2_SETTINGS_ENABLE_PUSH, 0 },
	};
	struct h2_session *session = NEW(struct h2_session);

	session->role = role;
	session->owner = owner;
	session->wire = wire;
	session->reaper.run = destroy_session;
	start_nghttp2(session);
	nghttp2_submit_settings(session->nghttp2, NGHTTP2_FLAG_NONE, settings,
				COUNT(settings) - role->is_server);
	nghttp2_session_set_local_window_size(session->nghttp2, NGHTTP2_FLAG_NONE, 0,
					      NGHTTP2_MAX_WINDOW_SIZE / 2);
	wire_set_ops(wire, &ops, session);
	wire_wake(wire);
	return session;
}
