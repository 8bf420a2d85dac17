/*
 * The guest's TCP flows between netd and tlsd, as strands of one channel. With a socket each, every
 * request would cost four system calls more. A strand is much like a socket, but only an explicit
 * word ends it cleanly: the loss of the channel or of the peer fails it.
 */
#pragma once

#include <sys/queue.h>
#include <sys/uio.h>

#include "common/buf.h"
#include "common/daemon.h"
#include "common/table.h"

/*
 * How many bytes of one direction of a strand may be sent and not yet consumed. It starts at the
 * least, and grows with use unless the receiver's budget is tight.
 */
#define STRAND_WINDOW_MIN (32 * 1024)
#define STRAND_WINDOW_MAX (512 * 1024)

struct trunk;

struct strand {
	bool ended;	   /* no more will arrive than is there to read */
	bool failed;	   /* nothing more will arrive or leave */
	size_t unconsumed; /* of what was written, as far as the peer has said */

	/* The rest is private. */
	struct trunk *trunk;
	uint64_t id;
	struct table_node node;
	TAILQ_ENTRY(strand) in_queue;
	void (*notify)(void *arg);
	void *arg;
	struct reader fresh; /* during `notify` */
	struct buf unread;
	size_t counted;
	size_t credit;			  /* how much more this end may send */
	size_t window, granted, consumed; /* of the other direction */
	bool opened, queued, forsaken, stale;
};

/* netd asks policyd for the channel when a strand first has something to send. */
struct trunk *trunk_new(struct daemon *daemon, Role peer);
/* Takes `fd`. Strands that used an earlier channel fail. */
void trunk_connect(struct trunk *trunk, int fd);

/*
 * `id` is policyd's for the flow, and must be new. `notify` is called from the loop whenever the
 * strand may be readable or writable or has failed, and may close no other strand.
 */
struct strand *strand_new(struct trunk *trunk, uint64_t id, void (*notify)(void *arg), void *arg);
/* Both free it. After the first, the peer's writes fail; the second tells it nothing. */
void strand_close(struct strand *strand);
void strand_forget(struct strand *strand);

/* Whether there are bytes, or the end. */
bool strand_is_readable(const struct strand *strand);
/* All that has arrived. It lies in `space`, which is empty, or else lasts only during `notify`. */
struct reader strand_read(struct strand *strand, struct buf *space);
/* Lets the peer send so much more. */
void strand_consume(struct strand *strand, size_t len);

/*
 * Writes `parts`, which have `len` bytes in all. Returns how much it took, or -EPIPE. After a short
 * write, `notify` says when to try again.
 */
ssize_t strand_write(struct strand *strand, const struct iovec *parts, size_t len);
/* Ends this direction cleanly. Returns false if that too must wait for `notify`. */
bool strand_end(struct strand *strand);
