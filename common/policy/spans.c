#include "common/policy/spans.h"

#include <stdlib.h>

void spans_add(struct spans *spans, uint32_t first, uint32_t last, rank_t rank)
{
	struct span *previous = spans->count ? &spans->items[spans->count - 1] : NULL;

	if (previous && previous->rank == rank && previous->last + 1 == first) {
		previous->last = last;
		return;
	}
	if (spans->count == spans->capacity) {
		spans->capacity = 2 * spans->capacity + 1;
		spans->items = xreallocarray(spans->items, spans->capacity, sizeof(*spans->items));
	}
	spans->items[spans->count++] = (struct span){ first, last, rank };
}

void spans_free(struct spans *spans)
{
	free(spans->items);
	*spans = (struct spans){ 0 };
}

/* The stretch of a flat map that begins at `at`, which may be a gap. `next` only moves on. */
static struct span stretch_at(const struct spans *flat, uint32_t *next, uint32_t at)
{
	while (*next < flat->count && flat->items[*next].last < at)
		++*next;
	if (*next == flat->count)
		return (struct span){ at, UINT32_MAX, NO_RANK };
	const struct span *span = &flat->items[*next];
	return span->first <= at ? *span : (struct span){ at, span->first - 1, NO_RANK };
}

static struct spans overlay(const struct spans *a, const struct spans *b)
{
	struct spans out = { 0 };
	uint32_t next_a = 0, next_b = 0;

	for (uint32_t at = 0, last = 0; last != UINT32_MAX; at = last + 1) {
		struct span in_a = stretch_at(a, &next_a, at), in_b = stretch_at(b, &next_b, at);
		rank_t rank = MIN(in_a.rank, in_b.rank);

		last = MIN(in_a.last, in_b.last);
		if (rank != NO_RANK)
			spans_add(&out, at, last, rank);
	}
	return out;
}

static struct spans flattened(const struct span *items, uint32_t count)
{
	struct spans out = { 0 };

	if (count == 1) {
		spans_add(&out, items->first, items->last, items->rank);
		return out;
	}
	struct spans left = flattened(items, count / 2);
	struct spans right = flattened(items + count / 2, count - count / 2);
	out = overlay(&left, &right);
	spans_free(&left);
	spans_free(&right);
	return out;
}

void spans_flatten(struct spans *spans)
{
	if (spans->count < 2)
		return;
	struct spans flat = flattened(spans->items, spans->count);
	spans_free(spans);
	*spans = flat;
}

const struct span *spans_span(const struct spans *spans, uint32_t at)
{
	for (uint32_t low = 0, high = spans->count; low < high;) {
		uint32_t middle = (low + high) / 2;
		const struct span *span = &spans->items[middle];

		if (at < span->first)
			high = middle;
		else if (at > span->last)
			low = middle + 1;
		else
			return span;
	}
	return NULL;
}

rank_t spans_find(const struct spans *spans, uint32_t at)
{
	const struct span *span = spans_span(spans, at);

	return span ? span->rank : NO_RANK;
}
