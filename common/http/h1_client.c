/*
 * HTTP/1.1 toward an origin, which it distrusts. A connection carries one request at a time, and
 * is used again only after both messages ended by their framing with no byte to spare.
 */
#include <stdlib.h>

#include "common/http/h1.h"

struct h1_client {
	struct wire *wire; /* NULL once it has let go */
	struct http_client *owner;
	struct h1_parser parser;
	struct http_stream stream;
	struct turn_task reaper;
	bool reused;

	/* About the present request. */
	enum http_phase request;
	enum h1_framing framing;
	uint64_t written_before;
	bool wants_websocket, tunnel;
	bool heard;   /* some of a reply has come */
	bool replied; /* all of it has */
};

static struct h1_client *client_of(struct http_stream *stream)
{
	return CONTAINER_OF(stream, struct h1_client, stream);
}

static void destroy(struct turn_task *task)
{
	free(CONTAINER_OF(task, struct h1_client, reaper));
}

static void set_busy(struct h1_client *client, bool busy)
{
	client->owner->busy = busy;
	client->owner->gone = !client->wire;
	client->owner->has_room = !busy && client->wire;
	client->owner->changed(client->owner);
}

static void let_go(struct h1_client *client, void (*how)(struct wire *wire),
		   const struct http_failure *failure)
{
	if (!client->wire)
		return;
	how(MOVE(client->wire));
	turn_defer(&client->reaper);
	set_busy(client, false);
	http_close(&client->stream, failure);
}

static void fail(struct h1_client *client, const char *code, const char *why)
{
	struct http_failure failure = *HTTP_FAILURE(502, code, why);

	if (client->reused && !client->heard)
		failure.retry = client->wire->written == client->written_before
					? HTTP_RETRY_SAFE
					: HTTP_RETRY_IDEMPOTENT;
	/* An origin that has given its whole answer may refuse the rest of the request. */
	let_go(client, wire_abort, client->replied && !client->tunnel ? NULL : &failure);
}

static bool is_complete(const struct h1_client *client)
{
	return client->replied && client->request == HTTP_PHASE_ENDED;
}

static void complete(struct h1_client *client)
{
	if (!client->wire || !client->owner->busy || !is_complete(client))
		return;
	if (!client->parser.keep_alive || client->tunnel || client->wire->eof) {
		let_go(client, wire_finish, NULL);
		return;
	}
	client->reused = true;
	wire_pause(client->wire, false);
	set_busy(client, false);
	http_close(&client->stream, NULL);
}

static void on_request_head(struct http_stream *stream, const struct http_head *head)
{
	struct h1_client *client = client_of(stream);

	client->request = HTTP_PHASE_BODY;
	client->wants_websocket = head->websocket;
	client->parser.to_head = reader_equals(head->method, "HEAD");
	if (head->bodiless || head->websocket)
		client->framing = H1_NO_BODY;
	else
		client->framing = head->length < 0 ? H1_CHUNKED : H1_RAW;
	h1_write_head(client->wire, head, client->framing, NULL);
}

static void on_request_body(struct http_stream *stream, struct reader piece)
{
	struct h1_client *client = client_of(stream);

	/* The origin would read these bytes as a request that nobody has judged. */
	if (client->framing == H1_NO_BODY) {
		let_go(client, wire_abort,
		       HTTP_FAILURE(400, "bad_request", "WebSocket data before the handshake"));
		return;
	}
	h1_write_body(client->wire, client->framing, piece);
	http_pause(stream, wire_is_full(client->wire));
}

static void on_request_end(struct http_stream *stream, const struct http_head *trailers)
{
	struct h1_client *client = client_of(stream);

	client->request = HTTP_PHASE_ENDED;
	h1_write_end(client->wire, client->framing, trailers);
	if (client->tunnel)
		wire_shutdown(client->wire);
	complete(client);
}

static void on_pause(struct http_stream *stream)
{
	wire_pause(client_of(stream)->wire, stream->paused);
}

static void on_closed(struct http_stream *stream, UNUSED const struct http_failure *failure)
{
	struct h1_client *client = client_of(stream);

	if (client->request == HTTP_PHASE_HEAD && !client->heard)
		set_busy(client, false);
	else if (is_complete(client))
		complete(client);
	else
		let_go(client, wire_abort, NULL);
}

static const struct http_stream_ops stream_ops = {
	on_request_head, on_request_body, on_request_end, on_pause, on_closed,
};

static void take_head(struct h1_client *client, struct http_head *head)
{
	head->websocket &= client->wants_websocket;
	const char *error = http_reply_check(head);
	if (error) {
		fail(client, "bad_reply", error);
		return;
	}
	if (head->websocket) {
		client->tunnel = true;
		client->framing = H1_RAW;
		client->parser.state = H1_UNTIL_EOF;
	}
	http_send_head(&client->stream, head);
}

static void take_reply(struct h1_client *client, struct reader *bytes)
{
	struct h1_item item;
	enum h1_event event;

	while (client->wire &&
	       (event = h1_parse(&client->parser, bytes, client->wire->eof, &item)) != H1_MORE) {
		if (event == H1_ERROR) {
			fail(client, "bad_reply", item.failure.reason);
		} else if (event == H1_HEAD) {
			take_head(client, &item.head);
		} else {
			client->replied = event == H1_END;
			client->parser.keep_alive &= !(client->replied && bytes->len);
			h1_send_item(&client->stream, event, &item);
		}
	}
	complete(client);
}

static void on_input(void *arg, struct reader *bytes)
{
	struct h1_client *client = arg;

	if (!client->owner->busy) {
		let_go(client, wire_finish, NULL);
		return;
	}
	if (client->request == HTTP_PHASE_HEAD || (client->replied && bytes->len)) {
		fail(client, "bad_reply", "the origin spoke or closed out of turn");
		return;
	}
	client->heard |= bytes->len > 0;
	take_reply(client, bytes);
	if (client->wire && client->wire->eof && !client->tunnel)
		fail(client, "origin_closed", "the origin closed before its reply was complete");
}

static void on_drained(void *arg)
{
	struct h1_client *client = arg;

	http_pause(&client->stream, false);
}

static void on_failed(void *arg, const char *why)
{
	fail(arg, "origin_closed", why);
}

static struct http_stream *open_stream(void *codec)
{
	struct h1_client *client = codec;

	h1_parser_init(&client->parser, true);
	client->request = HTTP_PHASE_HEAD;
	client->written_before = client->wire->written;
	client->heard = client->replied = false;
	set_busy(client, true);
	return &client->stream;
}

static void close_client(void *codec, const char *why)
{
	struct h1_client *client = codec;

	let_go(client, client->owner->busy ? wire_abort : wire_finish,
	       HTTP_FAILURE(502, "origin_closed", why));
}

void h1_connect(struct wire *wire, struct http_client *owner)
{
	static const struct wire_ops ops = {
		.input = on_input,
		.failed = on_failed,
		.drained = on_drained,
	};
	struct h1_client *client = NEW(struct h1_client);

	client->wire = wire;
	client->owner = owner;
	client->stream.ops = &stream_ops;
	client->reaper.run = destroy;
	owner->codec = client;
	owner->open = open_stream;
	owner->close = close_client;
	wire_set_ops(wire, &ops, client);
	set_busy(client, false);
}
