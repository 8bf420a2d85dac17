/* The far side of a TCP flow: a socket to an origin, a peer or dnsd; or a strand to tlsd. */
#pragma once

#include <event2/event.h>

#include "common/ipc/trunk.h"
#include "netd/outbox.h"

struct origin {
	int fd;
	struct event *on_readable, *on_writable;
	struct strand *strand; /* in place of those three */
	struct event *wake;    /* made active when there is something to do */
	struct buf backlog;    /* accepted, and not yet written */
	size_t discarded;      /* accepted after a failure */
	size_t streak;	       /* bytes written, halved whenever the socket is full */
	/* Until tlsd replies it may step out, and what it has not read is then the origin's. */
	struct buf unread;
	uint64_t written;
	bool replied;
	struct outbox outbox; /* what it sent */
	bool watched, readable, blocked;
	bool closing, closed; /* our half: asked for, and done */
	bool ending, ended;   /* its half: the end has arrived, and has been read */
	bool failed;	      /* sticks, though the kernel tells an error only once */
};

/* Before one of these, `origin` is all zeros. The first takes `fd`. */
void origin_open(struct origin *origin, int fd, struct event *wake);
void origin_join(struct origin *origin, struct trunk *tlsd, uint64_t id, struct event *wake);
/* Lets go, which the far side does not take for an end. */
void origin_free(struct origin *origin);

/* Takes `fd` in place of the strand. It has had the first `written` bytes from tlsd. */
void origin_replace(struct origin *origin, int fd, uint64_t written);

/* Whether to wake when it is readable. */
void origin_watch(struct origin *origin, bool watched);

/*
 * Moves at most `most` bytes from a socket to the outbox, and sets `ended` if no more will come. A
 * strand is never `readable`: it does so by itself, as far as origin_note_sent has let it.
 */
void origin_read(struct origin *origin, size_t most);
void origin_note_sent(struct origin *origin, size_t len);

/*
 * Borrows `bytes` until origins_write_out, so that those of many frames leave in one write. What
 * the socket does not take then joins the backlog, which the caller bounds. After a failure it is
 * discarded, so that the guest gets to read the reply.
 */
void origin_write(struct origin *origin, struct reader bytes);
void origins_write_out(void);
/* How much is accepted and not yet written. */
size_t origin_unwritten(const struct origin *origin);
/* The memory of what waits, in both directions. */
size_t origin_held(const struct origin *origin);

/* Writes the backlog and, if `closing`, the half-close behind it. */
void origin_flush(struct origin *origin);
