/*
 * Distrusts the peer. A frame is
 *
 *	u32 body length, u32 payload length, u8 descriptors, u8 length and the type's name,
 *	body, payload
 *
 * Descriptors arrive no later than the frame that counts them, and in the same order.
 */
#include "common/ipc/ipc.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/arena.h"
#include "common/buf.h"

#define HEADER_SIZE 10
#define READ_SIZE (512 * 1024)
/* A payload of this size is not worth copying in the hope of company. */
#define BULK_MIN (32 * 1024)
#define FDS_PER_WRITE 64
#define LATER_US 50000
#define LATER_BYTES (32 * 1024)
/* How much larger than the channel's limit a message may be once it is unpacked. */
#define UNPACK_FACTOR 16

struct queued_fd {
	uint64_t frame_at; /* where in the stream its frame starts */
	int fd;
};

union fd_space {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(FDS_PER_WRITE * sizeof(int))];
};

struct ipc {
	int fd;
	Role peer;
	const struct ipc_route *routes;
	size_t message_max, backlog_max;
	ipc_close_fn *on_close;
	void (*on_drained)(void *arg);
	void *arg;

	struct event *readable, *writable, *flush;
	struct buf in, in_fds;	 /* bytes; int */
	struct buf out, out_fds; /* bytes; struct queued_fd */
	uint64_t written;
	uint64_t handled;
	bool flush_due, blocked, unheard, dispatching, freed;
	char *error;
};

const char *role_name(Role role)
{
	static const char *const names[] = {
		[ROLE__OPERATOR] = "policyctl", [ROLE__POSTERND] = "posternd",
		[ROLE__MONITOR] = "monitor",	[ROLE__POLICYD] = "policyd",
		[ROLE__NETD] = "netd",		[ROLE__DNSD] = "dnsd",
		[ROLE__TLSD] = "tlsd",		[ROLE__SECRETD] = "secretd",
	};

	return (unsigned)role < COUNT(names) ? names[role] : "unknown";
}

/* Takes `why`. The owner hears of it from the loop, never from inside its own call. */
static void fail(struct ipc *ipc, char *why)
{
	if (ipc->error) {
		free(why);
		return;
	}
	ipc->error = why;
	if (ipc->flush) {
		event_del(ipc->readable);
		event_del(ipc->writable);
		event_active(ipc->flush, EV_TIMEOUT, 0);
	}
}

static void drop_sent_fds(struct ipc *ipc, size_t count)
{
	const struct queued_fd *queue = (const struct queued_fd *)ipc->out_fds.data;

	for (size_t i = 0; i < count; i++)
		close(queue[i].fd);
	buf_consume(&ipc->out_fds, count * sizeof(*queue));
}

static void drop_output(struct ipc *ipc)
{
	drop_sent_fds(ipc, ipc->out_fds.len / sizeof(struct queued_fd));
	buf_free(&ipc->out_fds);
	buf_free(&ipc->out);
}

/* Writes up to the first frame whose descriptors do not fit in this write. */
static ssize_t write_with_fds(struct ipc *ipc)
{
	const struct queued_fd *queue = (const struct queued_fd *)ipc->out_fds.data;
	size_t queued = ipc->out_fds.len / sizeof(*queue);

	if (queue[0].frame_at > ipc->written)
		return send(ipc->fd, ipc->out.data, queue[0].frame_at - ipc->written,
			    MSG_DONTWAIT | MSG_NOSIGNAL);

	/* A batch starts at its first frame, so that the peer never holds two batches unclaimed. */
	size_t count = MIN(queued, FDS_PER_WRITE);
	while (count < queued && queue[count - 1].frame_at == queue[count].frame_at)
		count--;
	struct iovec data = { ipc->out.data, count < queued ? queue[count].frame_at - ipc->written
							    : ipc->out.len };
	union fd_space space = { .bytes = { 0 } };
	struct msghdr header = { .msg_iov = &data,
				 .msg_iovlen = 1,
				 .msg_control = &space,
				 .msg_controllen = CMSG_SPACE(count * sizeof(int)) };

	space.header.cmsg_len = CMSG_LEN(count * sizeof(int));
	space.header.cmsg_level = SOL_SOCKET;
	space.header.cmsg_type = SCM_RIGHTS;
	for (size_t i = 0; i < count; i++)
		((int *)CMSG_DATA(&space.header))[i] = queue[i].fd;
	ssize_t sent = sendmsg(ipc->fd, &header, MSG_DONTWAIT | MSG_NOSIGNAL);
	if (sent > 0)
		drop_sent_fds(ipc, count);
	return sent;
}

static void write_out(struct ipc *ipc)
{
	while (ipc->out.len && !ipc->error) {
		ssize_t sent = ipc->out_fds.len ? write_with_fds(ipc)
						: send(ipc->fd, ipc->out.data, ipc->out.len,
						       MSG_DONTWAIT | MSG_NOSIGNAL);

		if (sent >= 0) {
			buf_consume(&ipc->out, sent);
			ipc->written += sent;
		} else if (errno == EAGAIN) {
			return;
		} else if (errno == EPIPE) {
			/* What the peer said before it left is still to be read. */
			ipc->unheard = true;
			break;
		} else {
			fail(ipc, xasprintf("cannot write: %m"));
		}
	}
	drop_output(ipc);
}

static void on_flush(UNUSED int fd, UNUSED short what, void *arg)
{
	struct ipc *ipc = arg;

	ipc->flush_due = false;
	if (ipc->error) {
		ipc->on_close(ipc->arg, ipc->error);
		return;
	}
	write_out(ipc);
	if (ipc->error)
		return;
	ipc->blocked = ipc->out.len > 0;
	if (ipc->blocked)
		event_add(ipc->writable, NULL);
	else if (ipc->on_drained)
		ipc->on_drained(ipc->arg);
}

/* Queues all but the payload. Returns false if the message is swallowed. */
static bool queue_frame(struct ipc *ipc, const ProtobufCMessage *body, size_t payload_len,
			size_t n_fds)
{
	if (!ipc || ipc->error || ipc->unheard)
		return false;
	if (ipc->backlog_max && ipc->out.len > ipc->backlog_max) {
		fail(ipc, xstrdup("it has stopped reading"));
		return false;
	}
	const char *name = body->descriptor->name;
	size_t name_len = strlen(name);
	size_t body_len = protobuf_c_message_get_packed_size(body);
	size_t len = HEADER_SIZE + name_len + body_len;
	uint8_t *out = put_u32(put_u32(buf_reserve(&ipc->out, len), body_len), payload_len);

	*out++ = n_fds;
	*out++ = name_len;
	protobuf_c_message_pack(body, mempcpy(out, name, name_len));
	ipc->out.len += len;
	return true;
}

static void flush_this_turn(struct ipc *ipc)
{
	if (!ipc->flush || ipc->flush_due || ipc->blocked)
		return;
	ipc->flush_due = true;
	event_active(ipc->flush, EV_TIMEOUT, 0);
}

void ipc_send_payload(struct ipc *ipc, const ProtobufCMessage *body, struct reader payload)
{
	if (!queue_frame(ipc, body, payload.len, 0))
		return;
	buf_add(&ipc->out, payload.data, payload.len);
	flush_this_turn(ipc);
}

/* Writes the queue and then `parts`, and returns how much of those. write_out meets any error. */
static size_t write_with_parts(struct ipc *ipc, const struct iovec *parts, size_t len)
{
	struct iovec all[1 + IPC_PARTS_MAX];
	size_t count = 0;

	all[count++] = (struct iovec){ ipc->out.data, ipc->out.len };
	for (; len; len -= all[count++].iov_len, parts++)
		all[count] = (struct iovec){ parts->iov_base, MIN(parts->iov_len, len) };
	ssize_t result = writev(ipc->fd, all, count);
	size_t sent = MAX(result, 0);
	size_t queued = MIN(sent, ipc->out.len);

	buf_consume(&ipc->out, queued);
	ipc->written += sent;
	return sent - queued;
}

void ipc_send_bulk(struct ipc *ipc, const ProtobufCMessage *body, const struct iovec *parts,
		   size_t len)
{
	if (!queue_frame(ipc, body, len, 0))
		return;
	bool at_once = len >= BULK_MIN && !ipc->blocked && !ipc->out_fds.len;

	buf_add_parts(&ipc->out, parts, at_once ? write_with_parts(ipc, parts, len) : 0, len);
	flush_this_turn(ipc);
}

void ipc_send(struct ipc *ipc, const ProtobufCMessage *body)
{
	ipc_send_payload(ipc, body, reader_of(NULL, 0));
}

void ipc_send_later(struct ipc *ipc, const ProtobufCMessage *body)
{
	bool first = ipc && !ipc->out.len;

	if (!queue_frame(ipc, body, 0, 0))
		return;
	if (ipc->out.len >= LATER_BYTES)
		flush_this_turn(ipc);
	else if (first && ipc->flush)
		event_add(ipc->flush, &(struct timeval){ .tv_usec = LATER_US });
}

void ipc_send_fds(struct ipc *ipc, const ProtobufCMessage *body, const int *fds, size_t n_fds)
{
	/* Every queued descriptor is a copy that counts against our limit. */
	if (ipc && !ipc->blocked && ipc->out_fds.len >= FDS_PER_WRITE * sizeof(struct queued_fd))
		write_out(ipc);

	uint64_t frame_at = ipc ? ipc->written + ipc->out.len : 0;

	if (!queue_frame(ipc, body, 0, n_fds))
		return;
	for (size_t i = 0; i < n_fds; i++) {
		struct queued_fd copy = { frame_at, fcntl(fds[i], F_DUPFD_CLOEXEC, 0) };

		if (copy.fd < 0) {
			fail(ipc, xasprintf("cannot pass a descriptor: %m"));
			return;
		}
		buf_add(&ipc->out_fds, &copy, sizeof(copy));
	}
	flush_this_turn(ipc);
}

static const struct ipc_route *route_for(const struct ipc *ipc, struct reader name)
{
	for (const struct ipc_route *route = ipc->routes; route->type; route++)
		if (route->from & 1U << ipc->peer && reader_equals(name, route->type->name))
			return route;
	return NULL;
}

static void deliver(struct ipc *ipc, const struct ipc_route *route, struct reader body,
		    struct reader payload, size_t n_fds)
{
	alignas(max_align_t) uint8_t space[4096];
	AUTO_ARENA struct arena arena = arena_in(space, sizeof(space));
	struct ipc_message message = {
		.channel = ipc,
		.from = ipc->peer,
		.arg = ipc->arg,
		.body = arena_unpack(&arena, route->type, body, UNPACK_FACTOR * ipc->message_max),
		.payload = payload,
	};

	for (size_t i = 0; i < IPC_MAX_FDS; i++)
		message.fds[i] = i < n_fds ? ((const int *)ipc->in_fds.data)[i] : -1;
	buf_consume(&ipc->in_fds, n_fds * sizeof(int));

	int err = message.body ? route->handle(&message) : -EBADMSG;
	if (err && !ipc->freed)
		fail(ipc, xasprintf("bad %s: %s", route->type->name, strerror(-err)));
	for (size_t i = 0; i < n_fds; i++)
		fd_close(&message.fds[i]);
	ipc->handled++;
}

/* Returns whether a whole frame was there and was delivered. */
static bool take_frame(struct ipc *ipc)
{
	struct reader in = buf_reader(&ipc->in);
	uint64_t body_len = reader_u32(&in);
	uint64_t payload_len = reader_u32(&in);
	size_t n_fds = reader_u8(&in);

	if (body_len + payload_len > ipc->message_max) {
		fail(ipc, xasprintf("message exceeds maximum size: got %llu, max %zu",
				    (unsigned long long)body_len + payload_len, ipc->message_max));
		return false;
	}
	struct reader name = reader_vec8(&in);
	struct reader body = reader_take(&in, body_len);
	struct reader payload = reader_take(&in, payload_len);
	if (reader_failed(in))
		return false;

	const struct ipc_route *route = route_for(ipc, name);
	if (!route) {
		AUTO_BUF struct buf quoted = { 0 };

		buf_add_json(&quoted, name);
		fail(ipc, xasprintf("%s may not send %s", role_name(ipc->peer), buf_text(&quoted)));
		return false;
	}
	if (n_fds > IPC_MAX_FDS || n_fds * sizeof(int) > ipc->in_fds.len) {
		fail(ipc, xasprintf("%s lacks its descriptors", route->type->name));
		return false;
	}
	deliver(ipc, route, body, payload, n_fds);
	buf_consume(&ipc->in, ipc->in.len - in.len);
	return true;
}

static void read_in(struct ipc *ipc)
{
	union fd_space space;
	struct iovec data = { buf_reserve(&ipc->in, READ_SIZE), READ_SIZE };
	struct msghdr header = { .msg_iov = &data,
				 .msg_iovlen = 1,
				 .msg_control = &space,
				 .msg_controllen = sizeof(space) };
	ssize_t got = recvmsg(ipc->fd, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

	if (got < 0 && errno == EAGAIN)
		return;
	if (got <= 0) {
		fail(ipc, got && errno != ECONNRESET ? xasprintf("cannot read: %m")
						     : xstrdup(IPC_CLOSED));
		return;
	}
	ipc->in.len += got;
	for (struct cmsghdr *c = CMSG_FIRSTHDR(&header); c; c = CMSG_NXTHDR(&header, c))
		if (c->cmsg_level == SOL_SOCKET && c->cmsg_type == SCM_RIGHTS)
			buf_add(&ipc->in_fds, CMSG_DATA(c), c->cmsg_len - CMSG_LEN(0));
	if (header.msg_flags & MSG_CTRUNC || ipc->in_fds.len > 2 * FDS_PER_WRITE * sizeof(int))
		fail(ipc, xstrdup("too many descriptors"));
}

static void destroy(struct ipc *ipc)
{
	for (size_t i = 0; i < ipc->in_fds.len / sizeof(int); i++)
		close(((const int *)ipc->in_fds.data)[i]);
	buf_free(&ipc->in_fds);
	buf_free(&ipc->in);
	free(ipc->error);
	free(ipc);
}

/* Returns false if a handler freed the channel. */
static bool receive(struct ipc *ipc)
{
	read_in(ipc);
	ipc->dispatching = true;
	while (!ipc->error && !ipc->freed && take_frame(ipc))
		continue;
	ipc->dispatching = false;
	if (ipc->freed) {
		destroy(ipc);
		return false;
	}
	if (!ipc->in.len)
		buf_free(&ipc->in);
	return true;
}

static void on_readable(UNUSED int fd, UNUSED short what, void *arg)
{
	receive(arg);
}

struct ipc *ipc_new(struct event_base *base, int fd, Role peer, const struct ipc_route *routes,
		    ipc_close_fn *on_close, void *arg)
{
	struct ipc *ipc = NEW(struct ipc);

	*ipc = (struct ipc){ .fd = fd,
			     .peer = peer,
			     .routes = routes,
			     .message_max = IPC_MESSAGE_MAX,
			     .on_close = on_close,
			     .arg = arg };
	if (base) {
		ipc->readable = must(event_new(base, fd, EV_READ | EV_PERSIST, on_readable, ipc));
		ipc->writable = must(event_new(base, fd, EV_WRITE, on_flush, ipc));
		ipc->flush = must(evtimer_new(base, on_flush, ipc));
		ipc_pause(ipc, false);
	}
	return ipc;
}

void ipc_free(struct ipc *ipc)
{
	if (!ipc)
		return;
	if (ipc->flush) {
		event_free(ipc->readable);
		event_free(ipc->writable);
		event_free(ipc->flush);
	}
	drop_output(ipc);
	fd_close(&ipc->fd);
	ipc->freed = true;
	if (!ipc->dispatching)
		destroy(ipc);
}

void ipc_set_limit(struct ipc *ipc, size_t message_max)
{
	ipc->message_max = message_max;
}

int ipc_fd(const struct ipc *ipc)
{
	return ipc->fd;
}

size_t ipc_backlog(const struct ipc *ipc)
{
	return ipc ? ipc->out.len : 0;
}

void ipc_set_backlog_limit(struct ipc *ipc, size_t max)
{
	ipc->backlog_max = max;
}

void ipc_on_drained(struct ipc *ipc, void (*on_drained)(void *arg))
{
	ipc->on_drained = on_drained;
}

void ipc_pause(struct ipc *ipc, bool paused)
{
	if (!ipc || ipc->error)
		return;
	if (paused)
		event_del(ipc->readable);
	else if (event_add(ipc->readable, NULL))
		fail(ipc, xstrdup("cannot watch the channel"));
}

static int wait_for(struct ipc *ipc, short events, int timeout_ms)
{
	struct pollfd watch = { .fd = ipc->fd, .events = events };

	return poll(&watch, 1, timeout_ms) == 0 ? -ETIMEDOUT : 0;
}

int ipc_drain(struct ipc *ipc, int timeout_ms)
{
	for (write_out(ipc); ipc->out.len; write_out(ipc))
		if (wait_for(ipc, POLLOUT, timeout_ms))
			return -ETIMEDOUT;
	return ipc->error ? -EPIPE : 0;
}

int ipc_wait(struct ipc *ipc, int timeout_ms)
{
	uint64_t before = ipc->handled;
	int err = ipc_drain(ipc, timeout_ms);

	while (!err && ipc->handled == before) {
		err = wait_for(ipc, POLLIN, timeout_ms);
		if (!err && !receive(ipc))
			return 0;
		if (ipc->error)
			err = -EPIPE;
	}
	return err;
}

const char *ipc_error(const struct ipc *ipc)
{
	return ipc->error ? ipc->error : "no answer in time";
}

bool ipc_failed(const struct ipc *ipc)
{
	return ipc && ipc->error;
}
