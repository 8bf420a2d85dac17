/*
 * What the origin sent and the guest has yet to acknowledge. libslirp would copy each byte twice,
 * sum it, and keep only 64 KiB in flight. So the bytes stay here, and it gets one blank, a mark,
 * for each MARK_BYTES of a piece. Whatever it sends or repeats of those, the guest gets the bytes.
 * All of this is pure.
 */
#pragma once

#include "common/buf.h"

#define MARK_BYTES 64

/* All zeros is an empty outbox whose next byte and next mark both have the number 0. */
struct outbox {
	struct buf pieces;
	uint32_t end, end_mark; /* the numbers after the newest */
	size_t held;		/* memory */
};

/* Bytes that lie together, and their place in the stream. */
struct stretch {
	uint32_t seq;
	struct reader bytes;
};

/* Takes `data`, which came from malloc and is not empty. */
void outbox_add(struct outbox *outbox, uint8_t *data, size_t len);
/* Frees the pieces that end by `acked`. */
void outbox_drop(struct outbox *outbox, uint32_t acked);

/* The mark of the byte `seq`, which is not before those held. Past the end they count alike. */
uint32_t outbox_mark(const struct outbox *outbox, uint32_t seq);
/* The bytes of the marks from `*mark` to `end`, as far as one piece goes. Advances `*mark`. */
struct stretch outbox_take(const struct outbox *outbox, uint32_t *mark, uint32_t end);
