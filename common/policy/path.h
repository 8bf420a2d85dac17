/* Request paths: the ways that an origin may read one, and an index of rules by path. */
#pragma once

#include "common/policy/spans.h"
#include "common/reader.h"

#define PATH_LEN_MAX 65536

/* How a reading departs from the normal one. */
enum {
	PATH_KEEPS_ENCODED_SLASH = 1,
	PATH_KEEPS_PARAMETERS = 2,
	PATH_KEEPS_EMPTY_SEGMENTS = 4,
	PATH_SPLITS_AT_BACKSLASH = 8,
};

/* Each writes at most path.len bytes to `out`, and returns them. */
struct reader path_decode(struct reader path, uint8_t *out);
/* The path starts with a slash. */
struct reader path_normalise(struct reader path, unsigned quirks, uint8_t *out);

/* The quirks that could take this path somewhere else. */
unsigned path_quirks(struct reader path, uint8_t *scratch);

struct path_entry {
	struct reader path;
	rank_t rank;
	bool written, decoded;		 /* the readings that it stands for */
	const struct path_entry *parent; /* the entry before it whose path begins this one's */
};

/* All zeros is an empty index. It borrows the paths. */
struct paths {
	struct path_entry *items;
	uint32_t count;
	uint32_t capacity;
};

/* Add in any order, then sort once, then find. */
void paths_add(struct paths *paths, struct path_entry entry);
void paths_sort(struct paths *paths);
/* It and its parents are all the entries whose path begins `path`. NULL if there are none. */
const struct path_entry *paths_find(const struct paths *paths, struct reader path);
