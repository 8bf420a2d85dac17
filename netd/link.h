/* The descriptor that carries the guest's frames: framing, batching, back-pressure and rate limits.
 */
#pragma once

#include <linux/virtio_net.h>
#include <sys/queue.h>

#include "netd/counts.h"
#include "proto/monitor.pb-c.h"

struct link;

struct frame {
	struct reader bytes;
	bool offloaded; /* its checksum need not be checked, and may be unfinished */
};

struct link_handlers {
	void (*on_frame)(void *arg, const struct frame *frame);
	void (*on_batch_end)(void); /* until this, the bytes of each frame stay where they are */
	void (*on_lost)(void *arg); /* the VMM has gone; the link is detached already */
};

/* A place in the queue of those who wait to send. All zeros, but for the event, is not queued. */
struct link_waiter {
	TAILQ_ENTRY(link_waiter) entry;
	struct event *resume;
	bool queued;
};

struct link *link_new(struct event_base *base, struct counts *counts,
		      const struct link_handlers *handlers, void *arg);

/* Takes `fd`, in place of any earlier one. Nothing is read before the first link_configure. */
void link_attach(struct link *link, int fd, const Attach *attach);
void link_configure(struct link *link, const RateLimit *egress, const RateLimit *ingress);

/* Whether link_send honours `offload`. */
bool link_has_offloads(const struct link *link);

/*
 * Sends the frame made of `head` and `body`, at once or at the end of this turn of the loop.
 * It never calls back. A frame is dropped only if there is no link or its queue is full, so
 * whoever has more to send than a reply asks link_may_send first.
 */
void link_send(struct link *link, const struct virtio_net_hdr *offload, struct reader head,
	       struct reader body);
/* Writes what is queued, as far as the link takes it now. */
void link_flush(struct link *link);

/* If not, the waiter's event becomes active when that changes, unless it is cancelled. */
bool link_may_send(struct link *link, struct link_waiter *waiter);
void link_cancel(struct link *link, struct link_waiter *waiter);

/* Whether frames are held up in either direction, so that silence does not mean loss. */
bool link_is_held(const struct link *link);
