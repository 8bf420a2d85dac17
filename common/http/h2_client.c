/* HTTP/2 toward an origin, which it distrusts. */
#include "common/http/h2.h"
#include "common/timer.h"

/* Enough for 300 Mbit/s, and for 1.2 Gbit/s, at a round trip of 50 ms. */
#define ORIGIN_WINDOW (2 << 20)
#define ORIGIN_WINDOW_MAX (8 << 20)
#define CONTINUE_AFTER_MS 100

static void on_changed(struct h2_session *session)
{
	struct http_client *client = session->owner;
	uint32_t most = nghttp2_session_get_remote_settings(
		session->nghttp2, NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);

	client->gone = !session->wire;
	client->busy = session->n_streams > 0;
	client->has_room = session->wire && !session->wire->eof &&
			   session->n_streams < MAX(MIN(most, HTTP2_STREAMS_MAX), 1) &&
			   nghttp2_session_check_request_allowed(session->nghttp2);
	client->changed(client);
}

/* Some clients would send the body once for each 100. */
static void pass_reply(struct h2_stream *stream, const struct http_head *head)
{
	if (head->status == 100 && stream->continued)
		return;
	stream->continued |= head->status == 100;
	http_send_head(&stream->stream, head);
}

/* nginx and others ignore Expect over HTTP/2, and a guest that speaks HTTP/1 would wait. */
static void on_no_continue(UNUSED int fd, UNUSED short what, void *arg)
{
	struct h2_stream *stream = arg;

	if (stream->incoming == HTTP_PHASE_HEAD && stream->outgoing == HTTP_PHASE_BODY)
		pass_reply(stream,
			   &(struct http_head){ .status = 100, .length = HTTP_LENGTH_UNKNOWN });
}

static void on_reply(struct h2_stream *stream, struct http_head *head)
{
	const char *error = head ? http_reply_check(head) : "the head is too large";

	if (error) {
		h2_stream_reset(stream, HTTP_FAILURE(502, "bad_reply", error));
		return;
	}
	head->bodiless |= stream->is_head || http_status_is_bodiless(head->status);
	pass_reply(stream, head);
}

static void on_request(struct http_stream *party, const struct http_head *head)
{
	struct h2_stream *stream = CONTAINER_OF(party, struct h2_stream, stream);
	struct h2_session *session = stream->session;
	struct h2_fields fields = h2_fields_of(head, session->wire->ssl);
	nghttp2_data_provider body = h2_stream_provider(stream);
	int32_t id = nghttp2_submit_request(session->nghttp2, NULL, fields.list, fields.count,
					    head->bodiless ? NULL : &body, stream);

	if (id < 0) {
		h2_session_end(session, wire_abort, nghttp2_strerror(id));
		return;
	}
	stream->id = id;
	stream->is_head = reader_equals(head->method, "HEAD");
	stream->outgoing = head->bodiless ? HTTP_PHASE_ENDED : HTTP_PHASE_BODY;
	if (!head->bodiless && http_head_find(head, "expect")) {
		stream->continue_timer =
			must(evtimer_new(session->wire->set->base, on_no_continue, stream));
		timer_arm(stream->continue_timer, CONTINUE_AFTER_MS);
	}
}

static struct http_stream *open_stream(void *codec)
{
	return &h2_stream_new(codec)->stream;
}

static void close_client(void *codec, const char *why)
{
	struct h2_session *session = codec;

	session->n_answered = 0;
	h2_session_end(session, session->n_streams ? wire_abort : wire_finish, why);
}

void h2_connect(struct wire *wire, struct http_client *client)
{
	static const struct h2_role role = {
		.wide_window = ORIGIN_WINDOW,
		.widest_window = ORIGIN_WINDOW_MAX,
		.head_received = on_reply,
		.head_to_send = on_request,
		.changed = on_changed,
	};
	struct h2_session *session = h2_session_new(wire, &role, client);

	client->codec = session;
	client->open = open_stream;
	client->close = close_client;
	on_changed(session);
}
