/* The socket of a TCP flow: the origin's, a peer's, or one end of a pair to tlsd or dnsd. */
#pragma once

#include <event2/event.h>

#include "netd/outbox.h"

struct origin {
	int fd;
	struct event *on_readable, *on_writable;
	struct event *wake; /* made active when there is something to do */
	struct buf backlog; /* accepted, and not yet written */
	size_t discarded;   /* accepted after a failure */
	size_t streak;	    /* bytes written, halved whenever the socket is full */
	bool watched, readable, blocked;
	bool closing, closed; /* our half: asked for, and done */
	bool ending, ended;   /* its half: the end has arrived, and has been read */
	bool failed;	      /* sticks, though the kernel tells an error only once */
};

/* Takes `fd`. Before this, `origin` is all zeros. */
void origin_open(struct origin *origin, int fd, struct event *wake);
/* Closes our copy, which tells the far side nothing. */
void origin_free(struct origin *origin);

/* Takes `fd` in place of the pair, and first sends it what is unread in the pair's `far_end`. */
void origin_replace(struct origin *origin, int fd, int far_end);

/* Whether to wake when it is readable. */
void origin_watch(struct origin *origin, bool watched);

/* Moves at most `most` bytes to the outbox, and sets `ended` if no more will come. */
void origin_read(struct origin *origin, struct outbox *outbox, size_t most);

/*
 * Borrows `bytes` until origins_write_out, so that those of many frames leave in one write. What
 * the socket does not take then joins the backlog, which the caller bounds. After a failure it is
 * discarded, so that the guest gets to read the reply.
 */
void origin_write(struct origin *origin, struct reader bytes);
void origins_write_out(void);
/* How much is accepted and not yet written. */
size_t origin_unwritten(const struct origin *origin);

/* Writes the backlog and, if `closing`, the half-close behind it. */
void origin_flush(struct origin *origin);
