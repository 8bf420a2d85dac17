/* Puts placeholders in place of the values in a stream of bytes. */
#pragma once

#include "secretd/lease.h"

/* Set the first two; the rest starts as zeros. */
struct scrub {
	const struct lease *lease;
	bool same_length; /* for text with offsets in it: cut the placeholder, or pad it with '*' */
	struct buf held;
};

/*
 * Appends to `out` what may go to the guest. The outcome is the same wherever the stream is
 * split. Unless the piece is the `last` of a message, the end stays behind: all since the last CR,
 * LF or NUL, but less than the lease's reach. That never depends on whether it looks like the
 * start of a value, or a guest could spell one out by watching for stalls.
 */
void scrub_feed(struct scrub *scrub, struct reader piece, bool last, struct buf *out);
void scrub_free(struct scrub *scrub);

/* For a text that is complete. Returns false, and appends nothing, if it holds no value. */
bool scrub_text(const struct lease *lease, struct reader text, struct buf *out);
