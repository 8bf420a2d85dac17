/* A map from ranges of numbers to the first rule that covers each. */
#pragma once

#include "common/util.h"

/* A rule's place in the order of judgement. The least wins. */
typedef uint32_t rank_t;
#define NO_RANK UINT32_MAX

struct span {
	uint32_t first, last;
	rank_t rank;
};

/* All zeros is an empty map. */
struct spans {
	struct span *items;
	uint32_t count;
	uint32_t capacity;
};

/* Add in any order, then flatten once, then find. */
void spans_add(struct spans *spans, uint32_t first, uint32_t last, rank_t rank);
void spans_flatten(struct spans *spans);
rank_t spans_find(const struct spans *spans, uint32_t at);
/* The whole stretch that has the same rank, or NULL. */
const struct span *spans_span(const struct spans *spans, uint32_t at);
void spans_free(struct spans *spans);
