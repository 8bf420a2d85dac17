#include "common/arena.h"

#include <stdalign.h>
#include <stdlib.h>

#include "common/util.h"

#define ARENA_BLOCK_MIN 4096
#define ARENA_BLOCK_MAX (1 << 20)

struct arena_block {
	struct arena_block *next;
	alignas(max_align_t) uint8_t space[];
};

struct budget {
	struct arena *arena;
	size_t max;
};

struct arena arena_in(void *space, size_t size)
{
	return (struct arena){ .next = space, .room = size };
}

void arena_free(struct arena *arena)
{
	for (struct arena_block *next, *block = arena->blocks; block; block = next) {
		next = block->next;
		free(block);
	}
	*arena = (struct arena){ 0 };
}

static void *take(struct arena *arena, size_t size)
{
	size = roundup(MAX(size, 1), alignof(max_align_t));
	if (size > arena->room) {
		size_t room = MAX(size, MIN(ARENA_BLOCK_MIN + arena->total, ARENA_BLOCK_MAX));
		struct arena_block *block = xmalloc(sizeof(*block) + room);

		block->next = arena->blocks;
		arena->blocks = block;
		arena->next = block->space;
		arena->room = room;
	}
	void *taken = arena->next;
	arena->next += size;
	arena->room -= size;
	arena->total += size;
	return taken;
}

void *arena_alloc(struct arena *arena, size_t size)
{
	return memset(take(arena, size), 0, size);
}

char *arena_copy(struct arena *arena, struct reader text)
{
	char *copy = take(arena, text.len + 1);

	if (text.len)
		memcpy(copy, text.data, text.len);
	copy[text.len] = '\0';
	return copy;
}

static void *take_within_budget(void *arg, size_t size)
{
	const struct budget *budget = arg;

	if (size > budget->max || budget->arena->total > budget->max - size)
		return NULL;
	return take(budget->arena, size);
}

static void keep(UNUSED void *arg, UNUSED void *pointer)
{
}

void *arena_unpack(struct arena *arena, const ProtobufCMessageDescriptor *type,
		   struct reader packed, size_t max)
{
	struct budget budget = { arena, max };
	ProtobufCAllocator allocator = { take_within_budget, keep, &budget };

	return protobuf_c_message_unpack(type, &allocator, packed.len, packed.data);
}

void *arena_clone(struct arena *arena, const ProtobufCMessage *message)
{
	size_t len = protobuf_c_message_get_packed_size(message);
	AUTO(free) uint8_t *packed = xmalloc(len);

	protobuf_c_message_pack(message, packed);
	return must(arena_unpack(arena, message->descriptor, reader_of(packed, len), SIZE_MAX));
}
