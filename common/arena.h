/* Many allocations that are freed together, such as the parts of one unpacked message. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "common/reader.h"

/* All zeros is an empty arena. */
struct arena {
	struct arena_block *blocks;
	uint8_t *next;
	size_t room;
	size_t total;
};

/* Starts in the caller's memory, which is aligned for any type and outlives the arena. */
struct arena arena_in(void *space, size_t size);
void arena_free(struct arena *arena);
#define AUTO_ARENA __attribute__((cleanup(arena_free)))

/* Zeroed memory. */
void *arena_alloc(struct arena *arena, size_t size) __attribute__((returns_nonnull));
/* A copy with a NUL after it. */
char *arena_copy(struct arena *arena, struct reader text) __attribute__((returns_nonnull));

/* The message, or NULL if it is malformed or the arena would pass `max` bytes. */
void *arena_unpack(struct arena *arena, const ProtobufCMessageDescriptor *type,
		   struct reader packed, size_t max);
/* A deep copy. */
void *arena_clone(struct arena *arena, const ProtobufCMessage *message)
	__attribute__((returns_nonnull));
