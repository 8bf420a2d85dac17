/*
 * HTTP/1 toward the guest, which it distrusts. One request is open at a time; pipelined ones wait
 * in the wire's input. If the reply ends first, the rest of the request is read and dropped.
 */
#include <stdlib.h>

#include "common/http/h1.h"

struct h1_server {
	struct wire *wire; /* NULL once it has let go */
	struct http_server *owner;
	struct h1_parser parser;
	struct http_stream stream;
	struct turn_task reaper;

	/* About the present request. */
	enum http_phase reply;
	enum h1_framing framing;
	bool is_head;
	bool expects_continue;
	bool wants_websocket, tunnel;
	bool last;
};

static struct h1_server *server_of(struct http_stream *stream)
{
	return CONTAINER_OF(stream, struct h1_server, stream);
}

static void destroy(struct turn_task *task)
{
	free(CONTAINER_OF(task, struct h1_server, reaper));
}

static void let_go(struct h1_server *server, void (*how)(struct wire *wire), const char *why)
{
	if (!server->wire)
		return;
	how(MOVE(server->wire));
	turn_defer(&server->reaper);
	http_close(&server->stream, HTTP_FAILURE(0, "cancelled", why));
}

static bool is_between_requests(const struct h1_server *server)
{
	return server->parser.state == H1_START_LINE || server->parser.state == H1_FIELDS;
}

/* Moves on once the request, the reply and the stream are all over. */
static void advance(struct h1_server *server)
{
	if (!server->wire || server->stream.peer || server->reply != HTTP_PHASE_ENDED)
		return;
	if (server->last) {
		let_go(server, wire_finish, NULL);
		return;
	}
	wire_pause(server->wire, false);
	if (server->parser.state != H1_DONE)
		return;
	h1_parser_init(&server->parser, false);
	server->reply = HTTP_PHASE_HEAD;
	server->is_head = server->expects_continue = server->wants_websocket = false;
	wire_resume(server->wire);
}

static void choose_framing(struct h1_server *server, struct http_head *head)
{
	bool may_chunk = !server->parser.old;

	if (server->is_head || http_status_is_bodiless(head->status)) {
		server->framing = H1_NO_BODY;
	} else if (head->bodiless) {
		server->framing = H1_NO_BODY;
		head->length = 0;
	} else if (head->length >= 0) {
		/* HTTP/2 can carry both a length and trailers; here only chunks carry trailers. */
		server->framing =
			may_chunk && http_head_find(head, "trailer") ? H1_CHUNKED : H1_RAW;
	} else {
		server->framing = may_chunk && !head->websocket ? H1_CHUNKED : H1_RAW;
		server->last |= server->framing == H1_RAW;
	}
}

static void write_final_head(struct h1_server *server, struct http_head head)
{
	const char *connection = server->parser.old ? "keep-alive" : NULL;

	/* The guest may or may not go on to send the body, so nothing after it can be framed. */
	server->last |= server->expects_continue;
	server->reply = HTTP_PHASE_BODY;
	choose_framing(server, &head);
	h1_write_head(server->wire, &head, server->framing, server->last ? "close" : connection);
}

static void on_reply_head(struct http_stream *stream, const struct http_head *head)
{
	struct h1_server *server = server_of(stream);

	if (http_is_interim(head)) {
		server->expects_continue &= head->status != 100;
		if (!server->parser.old)
			h1_write_head(server->wire, head, H1_NO_BODY, NULL);
	} else if (head->websocket && !server->wants_websocket) {
		let_go(server, wire_abort, "a WebSocket that was not asked for");
		return;
	} else {
		write_final_head(server, *head);
		server->tunnel = head->websocket;
		if (server->tunnel) {
			server->parser.state = H1_UNTIL_EOF;
			wire_resume(server->wire);
		} else if (server->wants_websocket) {
			http_send_end(stream, NULL);
		}
	}
	if (server->wire)
		http_pause(stream, wire_is_full(server->wire));
}

static void on_reply_body(struct http_stream *stream, struct reader piece)
{
	struct h1_server *server = server_of(stream);

	h1_write_body(server->wire, server->framing, piece);
	http_pause(stream, wire_is_full(server->wire));
}

static void on_reply_end(struct http_stream *stream, const struct http_head *trailers)
{
	struct h1_server *server = server_of(stream);

	server->reply = HTTP_PHASE_ENDED;
	h1_write_end(server->wire, server->framing, trailers);
	if (server->last)
		wire_shutdown(server->wire);
}

static void on_pause(struct http_stream *stream)
{
	wire_pause(server_of(stream)->wire, stream->paused);
}

static void on_closed(struct http_stream *stream, const struct http_failure *failure)
{
	struct h1_server *server = server_of(stream);

	if (failure && (server->reply != HTTP_PHASE_ENDED || server->tunnel))
		let_go(server, wire_abort, NULL);
	else
		advance(server);
}

static const struct http_stream_ops stream_ops = {
	on_reply_head, on_reply_body, on_reply_end, on_pause, on_closed,
};

/* Nothing that follows a malformed request can be framed, so the connection ends. */
static void refuse(struct h1_server *server, const struct http_failure *failure)
{
	server->last = true;
	server->wants_websocket = false;
	http_close(&server->stream, failure);
	if (server->reply == HTTP_PHASE_HEAD)
		server->owner->refuse(server->owner, &server->stream, failure);
	let_go(server, server->reply == HTTP_PHASE_ENDED ? wire_finish : wire_abort, NULL);
}

static void begin(struct h1_server *server, struct http_head *head)
{
	const struct http_field *expect = http_head_find(head, "expect");

	if (server->parser.old && !head->authority.len)
		head->authority = server->owner->default_authority;
	server->is_head = reader_equals(head->method, "HEAD");
	const char *error = http_request_check(head);
	if (error) {
		refuse(server, HTTP_FAILURE(400, "bad_request", error));
		return;
	}
	server->last = !server->parser.keep_alive;
	server->wants_websocket = head->websocket;
	server->expects_continue = expect && !head->bodiless;
	server->owner->request(server->owner, &server->stream, head);
	http_send_head(&server->stream, head);
}

/* With a reply still owed, the guest may be waiting for it or may have given up. */
static void take_eof(struct h1_server *server, size_t unparsed)
{
	bool clean = is_between_requests(server) ? !unparsed : server->reply == HTTP_PHASE_ENDED;

	if (server->parser.state != H1_DONE)
		let_go(server, clean ? wire_finish : wire_abort, "the request was cut short");
	else
		wire_probe(server->wire);
}

static void on_input(void *arg, struct reader *bytes)
{
	struct h1_server *server = arg;
	struct h1_item item;

	/* A guest that sends requests and reads no replies must not make them pile up. */
	while (server->wire && !(is_between_requests(server) && wire_is_full(server->wire))) {
		enum h1_event event = h1_parse(&server->parser, bytes, server->wire->eof, &item);

		if (event == H1_MORE) {
			if (server->wire->eof)
				take_eof(server, bytes->len);
			return;
		}
		if (event == H1_ERROR) {
			refuse(server, &item.failure);
		} else if (event == H1_HEAD) {
			begin(server, &item.head);
		} else {
			server->expects_continue &= event != H1_END;
			h1_send_item(&server->stream, event, &item);
			advance(server);
		}
	}
}

static void on_drained(void *arg)
{
	struct h1_server *server = arg;

	if (is_between_requests(server))
		wire_resume(server->wire);
	http_pause(&server->stream, false);
}

static void on_failed(void *arg, const char *why)
{
	let_go(arg, wire_abort, why);
}

void h1_serve(struct wire *wire, struct http_server *owner)
{
	static const struct wire_ops ops = {
		.input = on_input,
		.failed = on_failed,
		.drained = on_drained,
	};
	struct h1_server *server = NEW(struct h1_server);

	server->wire = wire;
	server->owner = owner;
	server->stream.ops = &stream_ops;
	server->reaper.run = destroy;
	h1_parser_init(&server->parser, false);
	wire_set_ops(wire, &ops, server);
}
