/*
 * Distrusts the VMM and the guest behind it. A new netd inherits the descriptor of one that was
 * killed, so a stream is written in whole frames wherever the kernel allows it, and the new reader
 * looks for the start of one.
 */
#include "netd/link.h"

#include <errno.h>
#include <linux/sock_diag.h>
#include <net/ethernet.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include "common/buf.h"
#include "common/timer.h"
#include "netd/framing.h"
#include "netd/limiter.h"
#include "netd/pace.h"
#include "netd/packet.h"
#include "netd/stack.h"

#define FRAME_MAX (ETHER_HDR_LEN + IPV6_HEADER_SIZE + PACKET_MAX)
/* A longer frame in a stream is taken for lost framing, and ends the link. */
#define STREAM_FRAME_MAX (192 * 1024)
/* Linux takes a write of this size to a Unix stream whole or not at all. */
#define STREAM_WRITE_MAX (33 * 1024)
/* A frame of this size is not worth copying in the hope of company. */
#define STREAM_DIRECT (32 * 1024)
#define FRAMES_PER_TURN 64
/* A batch ends once it is this long, and the buffer has room for one more frame. */
#define BATCH_BYTES (2048 * 1024)
#define IN_SIZE roundup(BATCH_BYTES + FRAMING_PREFIX_SIZE + STREAM_FRAME_MAX, PAGE_MAX)
#define PAGE_MAX (64 * 1024)
/* The memory that a long batch touched goes back this much later. */
#define TRIM_MS 1000
#define QUEUE_BUSY (128 * 1024)
#define QUEUE_MAX (4 * 1024 * 1024)
/* The first datagram of vfkit, and of libkrun when it imitates vfkit. */
#define GREETING "VFKT"

struct direction {
	struct limiter limiter;
	struct event *repaid;
	bool in_debt;
};

struct link {
	struct event_base *base;
	struct counts *counts;
	const struct link_handlers *handlers;
	void *arg;

	int fd;
	Attach__Framing framing;
	bool configured, blocked, broken;
	struct event *readable, *writable, *flush, *trim;
	struct direction egress, ingress;
	struct pace pace;
	TAILQ_HEAD(, link_waiter) waiters;

	struct buf out;	   /* frames, each after its length */
	size_t out_unsent; /* of a write that the kernel took in part */
	uint8_t *in;
	size_t in_start, in_end; /* what was taken from a stream and is not yet handled */
	bool seeking;		 /* those bytes may start inside a frame */
};

bool link_has_offloads(const struct link *link)
{
	return link->framing == ATTACH__FRAMING__TAP;
}

static bool is_busy(const struct link *link)
{
	return link->fd < 0 || link->ingress.in_debt || link->out.len >= QUEUE_BUSY;
}

bool link_is_held(const struct link *link)
{
	return is_busy(link) || link->blocked || link->egress.in_debt;
}

bool link_may_send(struct link *link, struct link_waiter *waiter)
{
	if (!is_busy(link))
		return true;
	if (!waiter->queued)
		TAILQ_INSERT_TAIL(&link->waiters, waiter, entry);
	waiter->queued = true;
	return false;
}

void link_cancel(struct link *link, struct link_waiter *waiter)
{
	if (waiter->queued)
		TAILQ_REMOVE(&link->waiters, waiter, entry);
	waiter->queued = false;
}

static void wake_waiters(struct link *link)
{
	for (struct link_waiter *waiter;
	     !is_busy(link) && (waiter = TAILQ_FIRST(&link->waiters));) {
		link_cancel(link, waiter);
		event_active(waiter->resume, 0, 0);
	}
}

static void charge(struct direction *direction, size_t bytes)
{
	if (!limiter_active(&direction->limiter))
		return;
	int64_t wait = limiter_charge(&direction->limiter, bytes, now_ms());
	if (wait) {
		direction->in_debt = true;
		timer_arm(direction->repaid, wait);
	}
}

static void detach(struct link *link)
{
	event_drop(&link->readable);
	event_drop(&link->writable);
	fd_close(&link->fd);
	buf_free(&link->out);
	link->blocked = link->broken = false;
	link->out_unsent = link->in_start = link->in_end = 0;
}

static void break_link(struct link *link)
{
	link->broken = true;
	event_active(link->flush, 0, 0);
}

/* For a read or a write that just failed. Other errors lose one frame: a tap may be down. */
static void note_failure(struct link *link)
{
	if (errno == EBADFD || errno == EPIPE || errno == ECONNRESET || errno == ECONNREFUSED ||
	    errno == ENOTCONN)
		break_link(link);
}

static void on_trim(UNUSED int fd, UNUSED short what, void *arg)
{
	const struct link *link = arg;

	if (link->in_start == link->in_end)
		madvise(link->in, IN_SIZE, MADV_DONTNEED);
}

static void deliver(struct link *link, struct reader bytes)
{
	struct virtio_net_hdr header = { 0 };

	if (bytes.data + bytes.len > link->in + PAGE_MAX && !evtimer_pending(link->trim, NULL))
		timer_arm(link->trim, TRIM_MS);
	if (link_has_offloads(link))
		reader_copy(&bytes, &header, sizeof(header));
	counts_add(link->counts, COUNT_FRAMES_SENT, 1);
	counts_add(link->counts, COUNT_BYTES_SENT, bytes.len);
	charge(&link->egress, bytes.len);
	link->pace.batch.frames++;
	link->pace.batch.bytes += bytes.len;

	uint8_t kind = header.gso_type & ~VIRTIO_NET_HDR_GSO_ECN;
	struct frame frame = {
		.bytes = bytes,
		.offloaded =
			header.flags & (VIRTIO_NET_HDR_F_NEEDS_CSUM | VIRTIO_NET_HDR_F_DATA_VALID),
	};
	if (bytes.len > FRAME_MAX ||
	    (kind && kind != VIRTIO_NET_HDR_GSO_TCPV4 && kind != VIRTIO_NET_HDR_GSO_TCPV6))
		counts_add(link->counts, COUNT_MALFORMED, 1);
	else
		link->handlers->on_frame(link->arg, &frame);
}

static void read_frames(struct link *link)
{
	size_t used = 0;

	for (int i = 0; i < FRAMES_PER_TURN && used < BATCH_BYTES && !link->egress.in_debt; i++) {
		ssize_t got = read(link->fd, link->in + used, STREAM_FRAME_MAX);

		if (got < 0) {
			note_failure(link);
			return;
		}
		/* An empty datagram, or the end of a socket of sequenced packets. */
		if (!got && send(link->fd, "", 0, MSG_NOSIGNAL) < 0) {
			note_failure(link);
			return;
		}
		if (!reader_equals(reader_of(link->in + used, got), GREETING))
			deliver(link, reader_of(link->in + used, got));
		used += got;
	}
}

static struct reader unhandled(const struct link *link)
{
	return reader_of(link->in + link->in_start, link->in_end - link->in_start);
}

static void fill_from_stream(struct link *link)
{
	link->in_end -= link->in_start;
	memmove(link->in, link->in + link->in_start, link->in_end);
	link->in_start = 0;
	ssize_t got = recv(link->fd, link->in + link->in_end, IN_SIZE - link->in_end, 0);

	if (got > 0)
		link->in_end += got;
	else if (!got || errno != EAGAIN)
		break_link(link);
}

static void read_stream(struct link *link)
{
	if (link->seeking || !framing_whole(unhandled(link), 0))
		fill_from_stream(link);
	if (link->seeking) {
		struct reader stream = unhandled(link);

		link->seeking = !framing_seek(&stream);
		link->in_start = link->in_end - stream.len;
	}
	while (!link->seeking && !link->egress.in_debt) {
		struct reader stream = unhandled(link);
		uint32_t len = reader_u32(&stream);
		struct reader frame = reader_take(&stream, len);

		if (len > STREAM_FRAME_MAX) {
			counts_add(link->counts, COUNT_MALFORMED, 1);
			break_link(link);
		}
		if (reader_failed(frame))
			return;
		link->in_start += FRAMING_PREFIX_SIZE + len;
		deliver(link, frame);
	}
}

static void on_readable(UNUSED int fd, UNUSED short what, void *arg)
{
	struct link *link = arg;

	if (pace_should_wait(&link->pace, stacks_count(), now_ms()))
		usleep(PACE_WAIT_US);
	if (link->framing == ATTACH__FRAMING__STREAM)
		read_stream(link);
	else
		read_frames(link);
	link->handlers->on_batch_end();
	if (link->egress.in_debt)
		event_del(link->readable);
}

static void resume_reading(struct link *link)
{
	if (link->fd < 0 || !link->configured || link->egress.in_debt)
		return;
	if (event_add(link->readable, NULL))
		break_link(link);
	else if (link->in_end > link->in_start)
		event_active(link->readable, EV_READ, 0);
}

/* How much the stream surely takes whole. If that is nothing, it is not writable either. */
static size_t stream_room(const struct link *link)
{
	uint32_t memory[SK_MEMINFO_VARS] = { 0 };

	getsockopt(link->fd, SOL_SOCKET, SO_MEMINFO, memory, &(socklen_t){ sizeof(memory) });
	size_t size = memory[SK_MEMINFO_SNDBUF];
	size_t used = MIN(memory[SK_MEMINFO_WMEM_ALLOC], size);
	/* The kernel counts its own overhead too. */
	size_t room = (size - used) / 4 * 3;

	if (room >= FRAMING_PREFIX_SIZE + FRAME_MAX)
		return room;
	return used > size / 4 ? 0 : STREAM_WRITE_MAX;
}

/* Each returns how much of the queue it is done with, or -1 and errno. */
static ssize_t write_stream(struct link *link)
{
	if (!link->out_unsent) {
		size_t room =
			link->out.len > STREAM_WRITE_MAX ? stream_room(link) : STREAM_WRITE_MAX;

		if (!room) {
			errno = EAGAIN;
			return -1;
		}
		link->out_unsent = framing_whole(buf_reader(&link->out), room);
	}
	ssize_t sent = send(link->fd, link->out.data, link->out_unsent, MSG_NOSIGNAL);

	link->out_unsent -= MAX(sent, 0);
	return sent;
}

static ssize_t write_datagram(struct link *link)
{
	struct reader queue = buf_reader(&link->out);
	struct reader frame = framing_take(&queue);

	if (send(link->fd, frame.data, frame.len, MSG_NOSIGNAL) < 0 && errno != EMSGSIZE)
		return -1;
	return FRAMING_PREFIX_SIZE + frame.len;
}

void link_flush(struct link *link)
{
	while (link->out.len && !link->broken) {
		ssize_t done = link->framing == ATTACH__FRAMING__STREAM ? write_stream(link)
									: write_datagram(link);

		if (done >= 0) {
			buf_consume(&link->out, done);
		} else if (errno == EAGAIN) {
			link->blocked = true;
			event_add(link->writable, NULL);
			return;
		} else {
			break_link(link);
		}
	}
	link->blocked = false;
	if (link->out.capacity > 4 * QUEUE_BUSY)
		buf_free(&link->out);
}

static void on_flush(UNUSED int fd, UNUSED short what, void *arg)
{
	struct link *link = arg;

	link_flush(link);
	if (link->broken) {
		/* The monitor has a copy, and lets go only of one that is hung up. */
		if (link->framing == ATTACH__FRAMING__STREAM)
			shutdown(link->fd, SHUT_RDWR);
		detach(link);
		link->handlers->on_lost(link->arg);
	}
	wake_waiters(link);
}

/* A full datagram socket is writable again as soon as the VMM has taken one frame. */
static void on_writable(int fd, short what, void *arg)
{
	const struct link *link = arg;

	if (link->framing == ATTACH__FRAMING__DATAGRAM)
		usleep(PACE_WAIT_US);
	on_flush(fd, what, arg);
}

static ssize_t write_parts(const struct link *link, struct reader first, struct reader head,
			   struct reader body)
{
	const struct iovec parts[] = {
		{ (void *)first.data, first.len },
		{ (void *)head.data, head.len },
		{ (void *)body.data, body.len },
	};

	return writev(link->fd, parts, COUNT(parts));
}

static void queue_frame(struct link *link, struct reader head, struct reader body)
{
	uint8_t prefix[FRAMING_PREFIX_SIZE];
	size_t len = FRAMING_PREFIX_SIZE + head.len + body.len;
	ssize_t sent = 0;

	put_u32(prefix, head.len + body.len);
	if (link->framing == ATTACH__FRAMING__STREAM && len >= STREAM_DIRECT && !link->out.len &&
	    stream_room(link) >= len)
		sent = write_parts(link, reader_of(prefix, FRAMING_PREFIX_SIZE), head, body);
	if (sent == (ssize_t)len)
		return;
	if (link->out.len >= QUEUE_MAX) {
		counts_add(link->counts, COUNT_OVERFLOWED, 1);
		return;
	}
	if (!link->out.len)
		event_active(link->flush, 0, 0);
	buf_add(&link->out, prefix, FRAMING_PREFIX_SIZE);
	buf_add(&link->out, head.data, head.len);
	buf_add(&link->out, body.data, body.len);
	if (sent > 0) {
		buf_consume(&link->out, sent);
		link->out_unsent = link->out.len;
	}
}

static void write_frame(struct link *link, const struct virtio_net_hdr *offload, struct reader head,
			struct reader body)
{
	static const struct virtio_net_hdr none;
	struct reader first =
		reader_of(offload ?: &none, link_has_offloads(link) ? sizeof(none) : 0);

	if (write_parts(link, first, head, body) < 0)
		note_failure(link);
}

void link_send(struct link *link, const struct virtio_net_hdr *offload, struct reader head,
	       struct reader body)
{
	if (link->fd < 0)
		return;
	counts_add(link->counts, COUNT_FRAMES_RECEIVED, 1);
	counts_add(link->counts, COUNT_BYTES_RECEIVED, head.len + body.len);
	charge(&link->ingress, head.len + body.len);
	link->pace.period.frames++;
	link->pace.period.bytes += head.len + body.len;
	if (link->framing == ATTACH__FRAMING__STREAM || link->framing == ATTACH__FRAMING__DATAGRAM)
		queue_frame(link, head, body);
	else
		write_frame(link, offload, head, body);
}

static void on_egress_repaid(UNUSED int fd, UNUSED short what, void *arg)
{
	struct link *link = arg;

	link->egress.in_debt = false;
	resume_reading(link);
}

static void on_ingress_repaid(UNUSED int fd, UNUSED short what, void *arg)
{
	struct link *link = arg;

	link->ingress.in_debt = false;
	wake_waiters(link);
}

struct link *link_new(struct event_base *base, struct counts *counts,
		      const struct link_handlers *handlers, void *arg)
{
	struct link *link = NEW(struct link);

	*link = (struct link){
		.base = base,
		.counts = counts,
		.handlers = handlers,
		.arg = arg,
		.fd = -1,
		.flush = must(evtimer_new(base, on_flush, link)),
		.trim = must(evtimer_new(base, on_trim, link)),
		.egress.repaid = must(evtimer_new(base, on_egress_repaid, link)),
		.ingress.repaid = must(evtimer_new(base, on_ingress_repaid, link)),
		.in = must(aligned_alloc(PAGE_MAX, IN_SIZE)),
	};
	TAILQ_INIT(&link->waiters);
	return link;
}

void link_attach(struct link *link, int fd, const Attach *attach)
{
	detach(link);
	link->fd = fd;
	link->framing = attach->framing;
	link->seeking = attach->inherited;
	link->readable = must(event_new(link->base, fd, EV_READ | EV_PERSIST, on_readable, link));
	link->writable = must(event_new(link->base, fd, EV_WRITE, on_writable, link));
	evutil_make_socket_nonblocking(fd);
	resume_reading(link);
	wake_waiters(link);
}

void link_configure(struct link *link, const RateLimit *egress, const RateLimit *ingress)
{
	limiter_configure(&link->egress.limiter, egress, now_ms());
	limiter_configure(&link->ingress.limiter, ingress, now_ms());
	link->configured = true;
	/* A debt that still stands under the new limits shows again with the next frame. */
	on_egress_repaid(-1, 0, link);
	on_ingress_repaid(-1, 0, link);
}
