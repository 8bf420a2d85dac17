/* Counts by key, bounded in number. */
#pragma once

#include "common/reader.h"
#include "common/table.h"

struct tally_entry {
	struct table_node node;
	uint64_t count;
	uint64_t note; /* the user's own */
	size_t len;
	char key[]; /* with a NUL after it */
};

/* Empty when all but `max` is zero. */
struct tally {
	struct table table;
	size_t max;
};

/* Returns the entry, or NULL if it is new and the tally is full. */
struct tally_entry *tally_add(struct tally *tally, struct reader key, uint64_t amount);
void tally_clear(struct tally *tally);
#define AUTO_TALLY __attribute__((cleanup(tally_clear)))

static inline struct tally_entry *tally_entry(struct table_node *node)
{
	return CONTAINER_OF(node, struct tally_entry, node);
}
