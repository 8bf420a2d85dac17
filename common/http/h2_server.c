/* HTTP/2 toward the guest, which it distrusts. */
#include "common/http/h2.h"

/* The guest is near, so a short window is enough. */
#define GUEST_WINDOW (512 * 1024)
/* Each refusal is a record that back-pressure does not hold up. */
#define REFUSALS_MAX 100

static bool expects_body(struct reader method)
{
	return reader_equals(method, "POST") || reader_equals(method, "PUT") ||
	       reader_equals(method, "PATCH");
}

static const char *complete_request(struct http_head *head)
{
	const struct http_field *host = http_head_find(head, "host");

	if (host && !head->authority.len)
		head->authority = host->value;
	else if (host && !http_same_text(host->value, head->authority))
		return ":authority and Host name different hosts";
	if (reader_equals(head->method, "CONNECT"))
		head->target = HTTP_TEXT("/");
	/* Some HTTP/1 origins answer 411 to these without a length. */
	if (head->bodiless && expects_body(head->method))
		head->length = 0;
	return http_request_check(head);
}

static void refuse(struct h2_stream *stream, const struct http_failure *failure)
{
	struct h2_session *session = stream->session;
	struct http_server *server = session->owner;

	if (++session->n_refused > REFUSALS_MAX)
		nghttp2_session_terminate_session(session->nghttp2, NGHTTP2_ENHANCE_YOUR_CALM);
	else
		server->refuse(server, &stream->stream, failure);
}

static void refuse_large_head(struct h2_stream *stream)
{
	const struct h2_session *session = stream->session;
	const char *why =
		session->block_size > HTTP_HEAD_MAX
			? http_head_excess("size", session->block_size, HTTP_HEAD_MAX)
			: http_head_excess("fields", session->block_fields, HTTP_FIELDS_MAX);

	refuse(stream, HTTP_FAILURE(431, "head_too_large", why));
}

static void on_request(struct h2_stream *stream, struct http_head *head)
{
	struct http_server *server = stream->session->owner;

	if (!head) {
		refuse_large_head(stream);
		return;
	}
	stream->is_head = reader_equals(head->method, "HEAD");
	const char *error = complete_request(head);
	if (error) {
		refuse(stream, HTTP_FAILURE(400, "bad_request", error));
		return;
	}
	server->request(server, &stream->stream, head);
	http_send_head(&stream->stream, head);
}

static void on_reply(struct http_stream *party, const struct http_head *head)
{
	struct h2_stream *stream = CONTAINER_OF(party, struct h2_stream, stream);
	nghttp2_session *nghttp2 = stream->session->nghttp2;
	nghttp2_data_provider body = h2_stream_provider(stream);
	struct h2_fields fields = h2_fields_of(head, false);
	bool bodiless = head->bodiless || stream->is_head;
	int err;

	if (http_is_interim(head)) {
		err = nghttp2_submit_headers(nghttp2, NGHTTP2_FLAG_NONE, stream->id, NULL,
					     fields.list, fields.count, NULL);
	} else {
		stream->outgoing = bodiless ? HTTP_PHASE_ENDED : HTTP_PHASE_BODY;
		err = nghttp2_submit_response(nghttp2, stream->id, fields.list, fields.count,
					      bodiless ? NULL : &body);
	}
	if (err)
		h2_stream_reset(stream, HTTP_FAILURE(0, "stream_reset", nghttp2_strerror(err)));
}

void h2_serve(struct wire *wire, struct http_server *server)
{
	static const struct h2_role role = {
		.is_server = true,
		.wide_window = GUEST_WINDOW,
		.head_received = on_request,
		.head_to_send = on_reply,
	};

	h2_session_new(wire, &role, server);
}
