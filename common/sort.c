#include "common/sort.h"

#include <string.h>

#include "common/util.h"

static void merge_sort(uint8_t *items, size_t count, size_t size,
		       int (*compare)(const void *a, const void *b), uint8_t *scratch)
{
	size_t half = count / 2;
	uint8_t *right = items + half * size, *end = items + count * size;

	if (!half)
		return;
	merge_sort(items, half, size, compare, scratch);
	merge_sort(right, count - half, size, compare, scratch);
	memcpy(scratch, items, half * size);
	for (uint8_t *left = scratch; items < right; items += size) {
		uint8_t **from = right < end && compare(right, left) < 0 ? &right : &left;

		memcpy(items, *from, size);
		*from += size;
	}
}

void sort(void *items, size_t count, size_t size, int (*compare)(const void *a, const void *b))
{
	if (count < 2)
		return;
	AUTO(free) uint8_t *scratch = xreallocarray(NULL, count / 2, size);
	merge_sort(items, count, size, compare, scratch);
}
