/*
 * A socket from policyd or a strand from netd, with or without TLS. It reads once when it is
 * readable, writes once at the end of the turn, holds buffers only while they are in use, and tells
 * policyd how it ended. No function here calls back before it returns, except wire_revoke.
 */
#pragma once

#include <openssl/ssl.h>

#include "common/buf.h"
#include "common/http/turn.h"
#include "common/ipc/trunk.h"
#include "common/table.h"

/* How long a clean close waits for the peer's, once all is written. */
#define WIRE_LINGER_MS 30000

/* All the wires of a process. */
struct wire_set {
	struct event_base *base;
	struct ipc *policyd;
	struct table by_id;
	struct event *trim;
};

/* Whoever speaks on the wire at present. Only `failed` and, past a handshake, `input` are required.
 */
struct wire_ops {
	/*
	 * Takes what it can off the front. The rest comes again with more, or after wire_resume.
	 * wire->eof says that there will be no more. Reading stops while over HTTP_HEAD_MAX is
	 * left.
	 */
	void (*input)(void *arg, struct reader *bytes);
	/* The wire is closed, and must not be used after this turn. */
	void (*failed)(void *arg, const char *why);
	/* The TLS handshake is done. */
	void (*secured)(void *arg);
	/* The last chance to add to this turn's write. */
	void (*flush)(void *arg);
	/* All that was queued is written. */
	void (*drained)(void *arg);
};

struct wire {
	struct wire_set *set;
	uint64_t id; /* policyd's; 0 if it is not told */
	int fd;
	struct strand *strand; /* in place of it */
	SSL *ssl;
	struct buf in; /* what `input` left */
	bool eof;
	uint64_t written; /* bytes that the socket took */

	/* For whoever lives as long as the wire: called just before it is freed. */
	void (*on_free)(void *owner);
	void *owner;

	/* The rest is private. */
	const struct wire_ops *ops;
	void *arg;
	struct table_node node;
	struct event *readable, *writable, *linger;
	struct turn_task task;
	struct buf unsealed, out;
	struct reader sealed; /* what TLS has yet to read of this turn's input */
	size_t counted;
	int write_error;
	bool paused, reading, blocked, replay, replay_sealed, secured, probed, closing, shut;
};

struct wire_set *wire_set_new(struct event_base *base, struct ipc *policyd);
/* Gives freed memory back to the kernel, once, a little later. */
void wire_set_trim_soon(struct wire_set *set);

/* The id must be new. The first takes `fd`. */
struct wire *wire_new(struct wire_set *set, int fd, uint64_t id, const struct wire_ops *ops,
		      void *arg);
struct wire *wire_join(struct wire_set *set, struct trunk *trunk, uint64_t id,
		       const struct wire_ops *ops, void *arg);
struct wire *wire_find(const struct wire_set *set, uint64_t id);
void wire_set_ops(struct wire *wire, const struct wire_ops *ops, void *arg);

/* Takes `ssl`, and starts its handshake with whatever `input` has left. */
void wire_start_tls(struct wire *wire, SSL *ssl);

void wire_pause(struct wire *wire, bool paused);
/* Offers what `input` left, and the end if it has come, again. */
void wire_resume(struct wire *wire);

/* Where to append a few bytes now. */
struct buf *wire_queue(struct wire *wire);
void wire_write(struct wire *wire, struct reader bytes);
/* Has `flush` called at the end of this turn. */
void wire_wake(struct wire *wire);
/* Whether the writer should wait for `drained`. */
bool wire_is_full(const struct wire *wire);
/*
 * After the peer's end: sends something that means nothing, if the protocol has such a thing. A
 * peer that only shut down ignores it, and one that has closed answers with a reset.
 */
void wire_probe(struct wire *wire);
/* Ends this direction cleanly, after all that is queued. */
void wire_shutdown(struct wire *wire);

/* Three ways to let go. After each, no op is called, and the wire lasts only for this turn. */
void wire_finish(struct wire *wire); /* writes all, shuts down, drains and closes */
void wire_abort(struct wire *wire);  /* the far side is reset */
void wire_forget(struct wire *wire); /* closes without a word to policyd */

/* Fails the wire with this id, if there is one. */
void wire_revoke(struct wire_set *set, uint64_t id);
