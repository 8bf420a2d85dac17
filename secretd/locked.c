/* Slots in sizes of a power of two, cut from locked pages that are kept for reuse. */
#include "secretd/locked.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#define SLOT_MIN 32
#define SLOT_SIZES 16

_Static_assert(SLOT_MIN << (SLOT_SIZES - 1) == LOCKED_TEXT_MAX, "the last size holds any text");

struct slot {
	struct slot *next;
};

static struct slot *spare[SLOT_SIZES];
static struct table texts;
static size_t shortfall;

static unsigned size_for(size_t len)
{
	unsigned size = 0;

	while ((size_t)SLOT_MIN << size < len)
		size++;
	return size;
}

static void give_back(unsigned size, void *memory)
{
	struct slot *slot = memory;

	slot->next = spare[size];
	spare[size] = slot;
}

static void grow(unsigned size)
{
	size_t slot_len = (size_t)SLOT_MIN << size;
	size_t len = MAX(slot_len, (size_t)getpagesize());
	uint8_t *pages =
		mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (pages == MAP_FAILED || madvise(pages, len, MADV_DONTDUMP))
		die("cannot make memory for secrets: %m");
	if (mlock(pages, len))
		shortfall += len;
	for (size_t at = 0; at < len; at += slot_len)
		give_back(size, pages + at);
}

struct locked *locked_hold(struct reader text)
{
	struct locked *locked = TABLE_FIND(&texts, text.data, text.len, struct locked, node);

	if (!locked) {
		unsigned size = size_for(text.len);

		if (!spare[size])
			grow(size);
		struct slot *slot = spare[size];
		spare[size] = slot->next;
		locked = NEW(struct locked);
		locked->text = reader_of(memcpy(slot, text.data, text.len), text.len);
		table_add(&texts, &locked->node, slot, text.len);
	}
	locked->refs++;
	return locked;
}

void locked_release(struct locked *locked)
{
	if (!locked || --locked->refs)
		return;
	table_remove(&texts, &locked->node);
	explicit_bzero((void *)locked->text.data, locked->text.len);
	give_back(size_for(locked->text.len), (void *)locked->text.data);
	free(locked);
}

size_t locked_shortfall(void)
{
	return shortfall;
}

void wipe_free(void *allocated)
{
	if (allocated)
		explicit_bzero(allocated, malloc_usable_size(allocated));
	free(allocated);
}

void wipe_buf(struct buf *buf)
{
	if (buf->storage)
		explicit_bzero(buf->storage, buf->data + buf->len - buf->storage);
	buf_free(buf);
}
