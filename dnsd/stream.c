/*
 * Length-prefixed queries, pipelined and answered in any order (RFC 7766). Distrusts the guest:
 * one that does not read its replies is not read from either.
 */
#include "dnsd/stream.h"

#include <errno.h>
#include <stdlib.h>

#include "common/timer.h"
#include "dnsd/lookup.h"
#include "dnsd/report.h"
#include "proto/flow.pb-c.h"

#define READ_SIZE 4096
#define UNSENT_MAX 16384

struct stream {
	struct table_node node;
	uint64_t id;
	struct dnsd *dnsd;
	int fd;
	struct asker asker;
	struct event *readable, *writable, *idle;
	struct buf in, out;
	unsigned pending;
	bool ended; /* the guest has sent all that it will */
};

static void release(struct dnsd *dnsd, uint64_t id, bool abort)
{
	Release message = RELEASE__INIT;

	message.id = id;
	message.abort = abort;
	ipc_send(dnsd->daemon.policyd, &message.base);
}

static void stream_close(struct stream *stream, bool abort)
{
	if (stream->pending)
		lookup_cancel(stream->dnsd, stream);
	if (!abort)
		shutdown(stream->fd, SHUT_WR);
	event_free(stream->readable);
	event_free(stream->writable);
	event_free(stream->idle);
	fd_close(&stream->fd);
	release(stream->dnsd, stream->id, abort);
	table_remove(&stream->dnsd->streams, &stream->node);
	buf_free(&stream->in);
	buf_free(&stream->out);
	free(stream);
}

static bool has_room(const struct stream *stream)
{
	return stream->pending < STREAM_PENDING_MAX && stream->out.len < UNSENT_MAX &&
	       !stream->dnsd->held;
}

/* Returns 0 or -EBADMSG. If it leaves room, no whole query is left. */
static int start_queries(struct stream *stream)
{
	while (has_room(stream)) {
		struct reader in = buf_reader(&stream->in);
		struct reader query = reader_vec16(&in);

		/* Part of a query is all that will come: lookup_start counts it as malformed. */
		if (reader_failed(query) && !(stream->ended && stream->in.len))
			break;
		stream->pending++;
		if (lookup_start(stream->dnsd, &stream->asker, query))
			return -EBADMSG;
		buf_consume(&stream->in, stream->in.len - in.len);
	}
	return 0;
}

/* Starts what can be started, then waits for whatever can happen next. */
static void advance(struct stream *stream)
{
	if (start_queries(stream)) {
		stream_close(stream, true);
		return;
	}
	if (stream->ended && !stream->in.len && !stream->pending && !stream->out.len) {
		stream_close(stream, false);
		return;
	}
	if (has_room(stream) && !stream->ended)
		event_add(stream->readable, NULL);
	else
		event_del(stream->readable);
	timer_arm(stream->idle, STREAM_IDLE_MS);
}

static void on_readable(int fd, UNUSED short what, void *arg)
{
	struct stream *stream = arg;
	ssize_t got = recv(fd, buf_reserve(&stream->in, READ_SIZE), READ_SIZE, 0);

	if (got < 0 && errno != EAGAIN) {
		stream_close(stream, true);
		return;
	}
	stream->ended = got == 0;
	stream->in.len += MAX(got, 0);
	advance(stream);
}

static void on_writable(int fd, UNUSED short what, void *arg)
{
	struct stream *stream = arg;
	ssize_t sent =
		stream->out.len ? send(fd, stream->out.data, stream->out.len, MSG_NOSIGNAL) : 0;

	if (sent < 0 && errno != EAGAIN) {
		stream_close(stream, true);
		return;
	}
	buf_consume(&stream->out, MAX(sent, 0));
	if (stream->out.len)
		event_add(stream->writable, NULL);
	else
		buf_free(&stream->out);
	advance(stream);
}

static void on_idle(UNUSED int fd, UNUSED short what, void *arg)
{
	struct stream *stream = arg;

	/* A lookup has its own deadline, and its reply starts this timer again. */
	if (!stream->pending)
		stream_close(stream, stream->in.len || stream->out.len);
}

/* All the replies of one turn of the loop leave in one write. */
static void on_reply(UNUSED struct dnsd *dnsd, const struct asker *asker, struct reader message)
{
	struct stream *stream = asker->stream;

	stream->pending--;
	buf_add_uint(&stream->out, message.len, 2);
	buf_add(&stream->out, message.data, message.len);
	event_active(stream->writable, EV_WRITE, 0);
}

int stream_on_new(struct ipc_message *message)
{
	const GuestStream *guest = message->body;
	struct dnsd *dnsd = message->arg;
	struct event_base *base = dnsd->daemon.base;
	struct addr server;

	if (message->fds[0] < 0 || addr_from_wire(guest->address, &server))
		return -EBADMSG;
	if (dnsd->streams.count >= STREAM_COUNT_MAX) {
		report_tally(dnsd, TALLY_OVERFLOW);
		release(dnsd, guest->id, true);
		return 0;
	}
	struct stream *stream = NEW(struct stream);
	stream->id = guest->id;
	stream->dnsd = dnsd;
	stream->fd = fd_move(&message->fds[0]);
	stream->asker = (struct asker){ .stream = stream, .reply = on_reply };
	/* What came in TLS must not be forwarded in the clear, and no rule can allow "::". */
	if (guest->port == NS_DEFAULTPORT)
		stream->asker.server = server;
	stream->readable =
		must(event_new(base, stream->fd, EV_READ | EV_PERSIST, on_readable, stream));
	stream->writable = must(event_new(base, stream->fd, EV_WRITE, on_writable, stream));
	stream->idle = must(evtimer_new(base, on_idle, stream));
	table_add(&dnsd->streams, &stream->node, &stream->id, sizeof(stream->id));
	advance(stream);
	return 0;
}

void stream_revoke(struct dnsd *dnsd, uint64_t id)
{
	struct stream *stream = TABLE_FIND(&dnsd->streams, &id, sizeof(id), struct stream, node);

	if (stream)
		stream_close(stream, true);
}

void stream_resume_all(struct dnsd *dnsd)
{
	TABLE_FOREACH(node, &dnsd->streams)
		event_active(CONTAINER_OF(node, struct stream, node)->writable, EV_WRITE, 0);
}
