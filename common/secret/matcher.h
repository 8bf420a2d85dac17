/*
 * Finds many byte strings at once. The time per byte hardly depends on how many there are, and
 * the index takes a fixed amount of memory for each, however long it is.
 */
#pragma once

#include "common/buf.h"

/* Both are borrowed for as long as the matcher lives. */
struct pattern {
	struct reader text; /* not empty */
	const void *owner;
};

struct match {
	size_t start;
	const struct pattern *pattern;
};

struct matcher;

/* Copies the array. */
struct matcher *matcher_new(const struct pattern *patterns, size_t count);
void matcher_free(struct matcher *matcher);
DEFINE_AUTO(struct matcher *, matcher_free)

/* Appends a struct match to `found` for every occurrence, overlapping or not, in no order. */
void matcher_find(const struct matcher *matcher, struct reader text, struct buf *found);

/*
 * The first place at or after `from` where the rest of `text` is the start, but not the whole, of
 * a pattern; else text.len. What it returns tells of the patterns, so it is not for secret ones.
 */
size_t matcher_partial(const struct matcher *matcher, struct reader text, size_t from);

/* Orders `found` by start, the longer first, and returns how many there are. */
size_t matches_sort(struct buf *found);
