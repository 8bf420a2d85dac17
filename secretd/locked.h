/* Secret bytes, in memory that is neither swapped nor dumped, and is wiped after use. */
#pragma once

#include "common/buf.h"
#include "common/table.h"

#define LOCKED_TEXT_MAX (1 << 20)

/* Equal texts share one copy: an ordinary user may lock only 8 MiB. Read `text` only. */
struct locked {
	struct reader text;
	size_t refs;
	struct table_node node;
};

/* `text` is not empty and at most LOCKED_TEXT_MAX. Each hold needs a release. */
struct locked *locked_hold(struct reader text);
/* Accepts NULL. */
void locked_release(struct locked *locked);

/* How many bytes the kernel has refused to lock so far. They are used all the same. */
size_t locked_shortfall(void);

/* For ordinary memory that held a secret in passing. Each wipes, then frees. */
void wipe_free(void *allocated);
void wipe_buf(struct buf *buf);
#define AUTO_WIPE __attribute__((cleanup(wipe_buf)))
