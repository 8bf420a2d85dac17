/* Distrusts the far side, which may stall or fail at any point. */
#include "netd/origin.h"

#include <errno.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include "common/timer.h"

/* What origin_write was last given, all of it for one origin. */
static struct {
	struct origin *origin;
	struct iovec parts[IPC_PARTS_MAX];
	size_t count, len;
} borrowed;

static void on_ready(UNUSED int fd, short what, void *arg)
{
	struct origin *origin = arg;

	if (what & (EV_READ | EV_CLOSED))
		origin->readable = true;
	if (what & EV_CLOSED)
		origin->ending = true;
	if (what & EV_WRITE)
		origin->blocked = false;
	event_active(origin->wake, 0, 0);
}

void origin_open(struct origin *origin, int fd, struct event *wake)
{
	struct event_base *base = event_get_base(wake);

	origin->fd = fd;
	origin->wake = wake;
	origin->on_readable =
		must(event_new(base, fd, EV_READ | EV_CLOSED | EV_PERSIST, on_ready, origin));
	origin->on_writable = must(event_new(base, fd, EV_WRITE, on_ready, origin));
	origin_watch(origin, true);
}

static void on_strand(void *arg)
{
	struct origin *origin = arg;
	AUTO_BUF struct buf space = { 0 };
	struct reader bytes = strand_read(origin->strand, &space);

	if (bytes.len) {
		outbox_add(&origin->outbox, memcpy(xmalloc(bytes.len), bytes.data, bytes.len),
			   bytes.len);
		origin->replied = true;
	}
	if (origin->replied || !origin->strand->unconsumed)
		buf_free(&origin->unread);
	else
		buf_consume(&origin->unread, origin->unread.len - origin->strand->unconsumed);
	origin->failed |= origin->strand->failed;
	origin->ended = origin->strand->ended || origin->strand->failed;
	origin->blocked = false;
	event_active(origin->wake, 0, 0);
}

void origin_join(struct origin *origin, struct trunk *tlsd, uint64_t id, struct event *wake)
{
	origin->fd = -1;
	origin->wake = wake;
	origin->strand = strand_new(tlsd, id, on_strand, origin);
}

/* policyd's copy would keep a closed descriptor in epoll, so the events go first. */
void origin_free(struct origin *origin)
{
	if (!origin->wake)
		return;
	origins_write_out();
	if (origin->strand)
		strand_close(origin->strand);
	event_drop(&origin->on_readable);
	event_drop(&origin->on_writable);
	fd_close(&origin->fd);
	buf_free(&origin->backlog);
	buf_free(&origin->unread);
}

void origin_replace(struct origin *origin, int fd, uint64_t written)
{
	struct origin next = { .closing = origin->closing, .outbox = origin->outbox };
	struct event *wake = origin->wake;
	struct reader unread = buf_reader(&origin->unread);

	reader_take(&unread, written - (origin->written - unread.len));
	next.failed = next.ended =
		reader_failed(unread) || origin->replied || origin->failed || origin->ended;
	buf_add(&next.backlog, unread.data, unread.len);
	buf_add(&next.backlog, origin->backlog.data, origin->backlog.len);
	origin_free(origin);
	*origin = next;
	origin_open(origin, fd, wake);
}

void origin_watch(struct origin *origin, bool watched)
{
	if (origin->strand || watched == origin->watched)
		return;
	origin->watched = watched;
	if (!watched)
		event_del(origin->on_readable);
	else if (event_add(origin->on_readable, NULL))
		origin->failed = origin->ended = true;
}

void origin_read(struct origin *origin, size_t most)
{
	AUTO(free) uint8_t *data = xmalloc(most);
	ssize_t got = recv(origin->fd, data, most, 0);

	if (got > 0) {
		outbox_add(&origin->outbox, xreallocarray(MOVE(data), got, 1), got);
	} else if (!got || errno != EAGAIN) {
		origin->ended = true;
		origin->failed |= got < 0;
	}
}

void origin_note_sent(struct origin *origin, size_t len)
{
	if (origin->strand)
		strand_consume(origin->strand, len);
}

/* Returns how much was taken, or less than zero for a failure. */
static ssize_t send_parts(struct origin *origin, const struct iovec *parts, size_t count,
			  size_t len)
{
	if (origin->strand) {
		ssize_t sent = strand_write(origin->strand, parts, len);

		if (sent > 0 && !origin->replied) {
			origin->written += sent;
			buf_add_parts(&origin->unread, parts, 0, sent);
		}
		return sent;
	}
	ssize_t sent = writev(origin->fd, parts, count);

	return sent < 0 && errno == EAGAIN ? 0 : sent;
}

static size_t write_some(struct origin *origin, const struct iovec *parts, size_t count, size_t len)
{
	if (origin->blocked)
		return 0;
	ssize_t sent = origin->failed ? 0 : send_parts(origin, parts, count, len);

	origin->failed |= sent < 0;
	if (origin->failed) {
		origin->discarded += len;
		return len;
	}
	origin->streak += sent;
	if (sent < (ssize_t)len) {
		origin->streak /= 2;
		origin->blocked = true;
		if (!origin->strand)
			event_add(origin->on_writable, NULL);
	}
	return sent;
}

void origins_write_out(void)
{
	struct origin *origin = MOVE(borrowed.origin);

	if (!origin)
		return;
	size_t done = origin->backlog.len
			      ? 0
			      : write_some(origin, borrowed.parts, borrowed.count, borrowed.len);

	buf_add_parts(&origin->backlog, borrowed.parts, done, borrowed.len);
	borrowed.count = borrowed.len = 0;
}

void origin_write(struct origin *origin, struct reader bytes)
{
	if (borrowed.origin != origin || borrowed.count == COUNT(borrowed.parts))
		origins_write_out();
	borrowed.origin = origin;
	borrowed.parts[borrowed.count++] = (struct iovec){ (void *)bytes.data, bytes.len };
	borrowed.len += bytes.len;
}

size_t origin_unwritten(const struct origin *origin)
{
	return origin->backlog.len + (borrowed.origin == origin ? borrowed.len : 0);
}

size_t origin_held(const struct origin *origin)
{
	return origin->outbox.held + origin->backlog.len + origin->unread.len;
}

void origin_flush(struct origin *origin)
{
	struct buf *backlog = &origin->backlog;

	origins_write_out();
	if (backlog->len)
		buf_consume(backlog,
			    write_some(origin, &(struct iovec){ backlog->data, backlog->len }, 1,
				       backlog->len));
	if (backlog->len)
		return;
	buf_free(backlog);
	if (!origin->closing || origin->closed)
		return;
	if (!origin->strand)
		origin->failed = origin->failed || shutdown(origin->fd, SHUT_WR) < 0;
	origin->closed = !origin->strand || origin->failed || strand_end(origin->strand);
}
