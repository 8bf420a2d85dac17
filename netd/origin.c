/* Distrusts the far side, which may stall or fail at any point. */
#include "netd/origin.h"

#include <errno.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include "common/timer.h"

/* More than a socket pair holds. */
#define UNREAD_MAX (16 * 1024 * 1024)

/* What origin_write was last given, all of it for one origin. */
static struct {
	struct origin *origin;
	struct iovec parts[256];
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

/* policyd's copy would keep a closed descriptor in epoll, so the events go first. */
void origin_free(struct origin *origin)
{
	if (!origin->wake)
		return;
	origins_write_out();
	event_free(origin->on_readable);
	event_free(origin->on_writable);
	fd_close(&origin->fd);
	buf_free(&origin->backlog);
}

void origin_replace(struct origin *origin, int fd, int far_end)
{
	struct origin next = { .closing = origin->closing, .failed = origin->failed };
	struct event *wake = origin->wake;
	int err = buf_read_all(&next.backlog, far_end, UNREAD_MAX);

	next.failed |= err && err != -EAGAIN;
	buf_add(&next.backlog, origin->backlog.data, origin->backlog.len);
	origin_free(origin);
	*origin = next;
	origin_open(origin, fd, wake);
}

void origin_watch(struct origin *origin, bool watched)
{
	if (watched == origin->watched)
		return;
	origin->watched = watched;
	if (!watched)
		event_del(origin->on_readable);
	else if (event_add(origin->on_readable, NULL))
		origin->failed = origin->ended = true;
}

void origin_read(struct origin *origin, struct outbox *outbox, size_t most)
{
	AUTO(free) uint8_t *data = xmalloc(most);
	ssize_t got = recv(origin->fd, data, most, 0);

	if (got > 0) {
		outbox_add(outbox, xreallocarray(MOVE(data), got, 1), got);
	} else if (!got || errno != EAGAIN) {
		origin->ended = true;
		origin->failed |= got < 0;
	}
}

static size_t write_some(struct origin *origin, const struct iovec *parts, size_t count, size_t len)
{
	if (origin->blocked)
		return 0;
	ssize_t sent = origin->failed ? 0 : writev(origin->fd, parts, count);

	origin->failed |= sent < 0 && errno != EAGAIN;
	if (origin->failed) {
		origin->discarded += len;
		return len;
	}
	origin->streak += MAX(sent, 0);
	if (sent < (ssize_t)len) {
		origin->streak /= 2;
		origin->blocked = true;
		event_add(origin->on_writable, NULL);
	}
	return MAX(sent, 0);
}

void origins_write_out(void)
{
	struct origin *origin = MOVE(borrowed.origin);

	if (!origin)
		return;
	size_t done = origin->backlog.len
			      ? 0
			      : write_some(origin, borrowed.parts, borrowed.count, borrowed.len);

	for (size_t i = 0; i < borrowed.count; i++) {
		struct reader part =
			reader_of(borrowed.parts[i].iov_base, borrowed.parts[i].iov_len);

		done -= reader_take(&part, MIN(done, part.len)).len;
		buf_add(&origin->backlog, part.data, part.len);
	}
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
	if (origin->closing && !origin->closed) {
		origin->failed = origin->failed || shutdown(origin->fd, SHUT_WR) < 0;
		origin->closed = true;
	}
}
