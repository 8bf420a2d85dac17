/*
 * Both ends of the protobuf codec; each distrusts the other. What a stream is given in one turn
 * of the loop leaves as one frame, and what arrives is passed on at once: the receiver holds
 * nothing, and pushes back by giving no more credit.
 */
#include "common/http/link.h"

#include <errno.h>
#include <stdlib.h>

#include "common/buf.h"
#include "common/http/budget.h"
#include "common/http/link_head.h"
#include "common/ipc/ipc.h"
#include "common/table.h"

/* A piece this large is not worth copying in the hope of company. */
#define PIECE_DIRECT (8 * 1024)
#define PAYLOAD_MAX (256 * 1024)
/* Room for a head, trailers and a payload, each at its largest. */
#define FRAME_MAX (3 * HTTP_HEAD_MAX + PAYLOAD_MAX)
/* secretd takes no more requests from a tlsd that leaves this much unread. */
#define SERVER_BACKLOG_MAX (4 << 20)
#define CLOSE_TEXT_MAX 1024

struct http_link {
	struct ipc *ipc;
	struct table streams;
	uint64_t last_id;
	struct http_route last_route; /* has no port before the first */
	http_link_accept_fn *accept;  /* NULL at tlsd's end */
	http_link_lost_fn *lost;
	void *arg;
	bool held, clogged;
};

struct link_stream {
	struct http_stream stream;
	struct http_link *link; /* NULL once it is only waiting to be freed */
	uint64_t id;
	struct table_node node;
	struct turn_task task;
	int64_t credit;	 /* how much more this end may send */
	int64_t granted; /* how much more the peer may */

	/* Not yet sent. */
	const struct http_route *route;
	bool ending, closing;
	HttpHead *head, *trailers;
	struct buf body;
	size_t counted;
};

/* Of the head that is being passed on. Frames arrive only from the loop, so one at a time. */
static struct http_field received_fields[HTTP_FIELDS_MAX];

static struct link_stream *stream_of(struct http_stream *stream)
{
	return CONTAINER_OF(stream, struct link_stream, stream);
}

static void retire(struct link_stream *s)
{
	if (s->link)
		table_remove(&s->link->streams, &s->node);
	s->link = NULL;
	turn_defer(&s->task);
}

static uint32_t credit_due(const struct link_stream *s)
{
	int64_t used = HTTP_LINK_WINDOW - s->granted;

	return s->stream.peer && !s->stream.paused && used >= HTTP_LINK_WINDOW / 2 ? used : 0;
}

static bool same_place(const struct http_route *a, const struct http_route *b)
{
	return endpoint_equal(&a->to, &b->to) && a->tls == b->tls && a->sni == b->sni &&
	       a->h2c == b->h2c && a->pinned == b->pinned && hostname_equal(&a->name, &b->name);
}

/* Sends what is waiting, with `payload` for the body. The end goes too if that is `all` of it. */
static void send_frame(struct link_stream *s, struct reader payload, bool all, HttpClose *close)
{
	HttpFrame frame = HTTP_FRAME__INIT;
	HttpRoute route;

	frame.stream = s->id;
	frame.credit = credit_due(s);
	if (s->route && s->route->flow && same_place(s->route, &s->link->last_route)) {
		frame.next_flow = s->route->flow;
	} else if (s->route) {
		s->link->last_route = *s->route;
		route = link_route_pack(s->route);
		frame.route = &route;
	}
	frame.head = s->head;
	frame.end = all && s->ending;
	frame.trailers = frame.end ? s->trailers : NULL;
	frame.close = close;
	ipc_send_bulk(s->link->ipc, &frame.base,
		      &(struct iovec){ (void *)payload.data, payload.len }, payload.len);

	s->granted += frame.credit;
	s->credit -= payload.len;
	s->route = NULL;
	s->ending &= !all;
	free(MOVE(s->head));
}

static size_t sendable(const struct link_stream *s, size_t len)
{
	return MIN(MIN(len, PAYLOAD_MAX), (uint64_t)MAX(s->credit, 0));
}

static void flush(struct link_stream *s)
{
	HttpClose clean = HTTP_CLOSE__INIT;

	for (;;) {
		size_t len = sendable(s, s->body.len);
		bool all = len == s->body.len;

		if (!len && !s->head && !credit_due(s) && !(all && (s->ending || s->closing)))
			break;
		send_frame(s, reader_of(s->body.data, len), all, all && s->closing ? &clean : NULL);
		buf_consume(&s->body, len);
		if (all && s->closing) {
			retire(s);
			return;
		}
	}
	if (!s->body.len)
		buf_free(&s->body);
}

static void run(struct turn_task *task)
{
	struct link_stream *s = CONTAINER_OF(task, struct link_stream, task);

	if (s->link) {
		flush(s);
		budget_count(&s->counted, s->body.len);
		http_pause(&s->stream, s->credit <= 0);
	}
	if (s->link)
		return;
	turn_cancel(task);
	budget_count(&s->counted, 0);
	free(s->head);
	free(s->trailers);
	buf_free(&s->body);
	free(s);
}

static void queued(struct link_stream *s)
{
	turn_defer(&s->task);
	if (s->credit <= (int64_t)s->body.len)
		http_pause(&s->stream, true);
}

static void on_head(struct http_stream *stream, const struct http_head *head)
{
	struct link_stream *s = stream_of(stream);

	if (s->head)
		flush(s);
	s->head = link_head_pack(head);
	s->credit -= link_head_cost(s->head);
	queued(s);
}

static void on_body(struct http_stream *stream, struct reader piece)
{
	struct link_stream *s = stream_of(stream);

	if (piece.len >= PIECE_DIRECT && s->body.len)
		flush(s);
	while (piece.len >= PIECE_DIRECT && !s->body.len && s->credit > 0)
		send_frame(s, reader_take(&piece, sendable(s, piece.len)), false, NULL);
	buf_add(&s->body, piece.data, piece.len);
	queued(s);
}

static void on_end(struct http_stream *stream, const struct http_head *trailers)
{
	struct link_stream *s = stream_of(stream);

	s->ending = true;
	s->trailers = link_head_pack(trailers);
	turn_defer(&s->task);
}

static void on_pause(struct http_stream *stream)
{
	turn_defer(&stream_of(stream)->task);
}

static void abort_stream(struct link_stream *s, const struct http_failure *failure)
{
	HttpClose close = HTTP_CLOSE__INIT;

	close.status = failure->status;
	close.code = (char *)(failure->code ?: "aborted");
	close.reason = (char *)(failure->reason ?: "");
	if (!s->route) {
		/* The guest is owed the part of a reply that came before the failure. */
		size_t len = s->link->accept ? sendable(s, s->body.len) : 0;

		send_frame(s, reader_of(s->body.data, len), false, &close);
	}
	retire(s);
}

static void on_closed(struct http_stream *stream, const struct http_failure *failure)
{
	struct link_stream *s = stream_of(stream);

	if (failure || !s->link->accept) {
		abort_stream(s, failure ?: HTTP_FAILURE(0, "aborted", "the guest has gone"));
		return;
	}
	s->closing = true;
	flush(s);
	turn_defer(&s->task);
}

static struct link_stream *stream_new(struct http_link *link, uint64_t id)
{
	static const struct http_stream_ops ops = { on_head, on_body, on_end, on_pause, on_closed };
	struct link_stream *s = xmalloc(sizeof(*s));

	*s = (struct link_stream){ .stream.ops = &ops,
				   .link = link,
				   .id = id,
				   .task.run = run,
				   .credit = HTTP_LINK_WINDOW,
				   .granted = HTTP_LINK_WINDOW };
	table_add(&link->streams, &s->node, &s->id, sizeof(s->id));
	return s;
}

static int receive_head(struct link_stream *s, const HttpHead *message)
{
	struct http_head head;

	if (link_head_unpack(message, received_fields, &head) ||
	    (s->link->accept ? http_request_check(&head) : http_reply_check(&head)))
		return -EBADMSG;
	http_send_head(&s->stream, &head);
	return 0;
}

static int receive_end(struct link_stream *s, const HttpHead *message)
{
	struct http_head trailers;

	if (message && (link_head_unpack(message, received_fields, &trailers) ||
			http_trailers_check(&trailers)))
		return -EBADMSG;
	http_send_end(&s->stream, message ? &trailers : NULL);
	return 0;
}

static int receive_close(struct link_stream *s, const HttpClose *close)
{
	if (close->status > 599 || strlen(close->code) + strlen(close->reason) > CLOSE_TEXT_MAX ||
	    (!*close->code && s->link->accept))
		return -EBADMSG;
	retire(s);
	http_close(&s->stream,
		   *close->code ? HTTP_FAILURE(close->status, close->code, close->reason) : NULL);
	return 0;
}

/* Any step may close the stream, whose memory lasts until the end of the turn. */
static int receive(struct link_stream *s, const HttpFrame *frame, struct reader payload)
{
	s->credit += frame->credit;
	s->granted -= link_head_cost(frame->head) + payload.len;
	if (s->credit > HTTP_LINK_WINDOW || (payload.len && s->granted < 0))
		return -EPROTO;
	if (frame->credit || credit_due(s))
		turn_defer(&s->task);
	if (frame->head && receive_head(s, frame->head))
		return -EBADMSG;
	http_send_body(&s->stream, payload);
	if (frame->end && receive_end(s, frame->trailers))
		return -EBADMSG;
	return frame->close && s->link ? receive_close(s, frame->close) : 0;
}

static int accept_stream(struct http_link *link, const HttpFrame *frame, struct link_stream **s)
{
	struct http_route *route = &link->last_route;

	route->flow = frame->next_flow;
	if (*s || !link->accept || !frame->head ||
	    (frame->route ? link_route_unpack(frame->route, route) : !route->to.port))
		return -EBADMSG;
	if (link->streams.count >= HTTP_LINK_STREAMS_MAX)
		return -ENOBUFS;
	*s = stream_new(link, frame->stream);
	link->accept(link->arg, route, &(*s)->stream);
	return 0;
}

static void set_clogged(struct http_link *link, bool clogged)
{
	if (link->clogged == clogged)
		return;
	link->clogged = clogged;
	ipc_pause(link->ipc, link->held || clogged);
}

static int on_frame(struct ipc_message *message)
{
	struct http_link *link = message->arg;
	const HttpFrame *frame = message->body;
	struct link_stream *s = TABLE_FIND(&link->streams, &frame->stream, sizeof(frame->stream),
					   struct link_stream, node);
	int err = frame->route || frame->next_flow ? accept_stream(link, frame, &s) : 0;

	/* Only one end may stop reading, or each could wait for the other. */
	if (link->accept && ipc_backlog(link->ipc) > SERVER_BACKLOG_MAX)
		set_clogged(link, true);
	return err || !s || !s->link ? err : receive(s, frame, message->payload);
}

static void on_drained(void *arg)
{
	set_clogged(arg, false);
}

static void on_lost(void *arg, const char *why)
{
	const struct http_link *link = arg;

	link->lost(link->arg, why);
}

struct http_link *http_link_serve(struct event_base *base, int fd, http_link_accept_fn *accept,
				  http_link_lost_fn *lost, void *arg)
{
	static const struct ipc_route routes[] = {
		{ &http_frame__descriptor, FROM_TLSD | FROM_SECRETD, on_frame },
		{ 0 },
	};
	struct http_link *link = NEW(struct http_link);

	*link = (struct http_link){ .accept = accept, .lost = lost, .arg = arg };
	link->ipc = ipc_new(base, fd, accept ? ROLE__TLSD : ROLE__SECRETD, routes, on_lost, link);
	ipc_set_limit(link->ipc, FRAME_MAX);
	ipc_on_drained(link->ipc, on_drained);
	return link;
}

struct http_link *http_link_connect(struct event_base *base, int fd, http_link_lost_fn *lost,
				    void *arg)
{
	return http_link_serve(base, fd, NULL, lost, arg);
}

void http_link_free(struct http_link *link)
{
	if (!link)
		return;
	const struct http_failure *failure =
		link->accept ? HTTP_FAILURE(0, "aborted", "tlsd has gone")
			     : HTTP_FAILURE(502, "secretd_gone", "secretd stopped; try again");

	/* Closing one stream may close others, which a walk of the table would not survive. */
	AUTO_BUF struct buf all = { 0 };
	TABLE_FOREACH(node, &link->streams) {
		struct link_stream *s = CONTAINER_OF(node, struct link_stream, node);

		buf_add(&all, &s, sizeof(s));
	}
	for (size_t i = 0; i < all.len / sizeof(struct link_stream *); i++) {
		struct link_stream *s = ((struct link_stream **)all.data)[i];

		retire(s);
		http_close(&s->stream, failure);
	}
	ipc_free(link->ipc);
	free(link);
}

void http_link_open(struct http_link *link, const struct http_route *route,
		    struct http_stream *stream)
{
	struct link_stream *s = stream_new(link, ++link->last_id);

	s->route = route;
	http_join(stream, &s->stream);
	if (link->streams.count <= HTTP_LINK_STREAMS_MAX)
		return;
	retire(s);
	http_close(&s->stream, HTTP_FAILURE(503, "too_many_requests",
					    "open requests with secrets exceed the maximum"));
}

void http_link_hold(struct http_link *link, bool held)
{
	if (!link || link->held == held)
		return;
	link->held = held;
	ipc_pause(link->ipc, held || link->clogged);
}
