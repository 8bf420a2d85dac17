/* A contiguous, growing byte queue: append at the back, consume at the front. */
#pragma once

#include <stdlib.h>
#include <sys/uio.h>

#include "common/reader.h"
#include "common/util.h"

/* All zeros is an empty queue. Appending may move `data`. */
struct buf {
	uint8_t *data; /* the first byte not yet consumed */
	size_t len;
	uint8_t *storage;
	size_t capacity;
};

/* Gives the memory back and leaves an empty queue. */
static inline void buf_free(struct buf *buf)
{
	if (buf->storage)
		free(buf->storage);
	*buf = (struct buf){ 0 };
}
#define AUTO_BUF __attribute__((cleanup(buf_free)))

/* The slow part of buf_reserve. */
void buf_make_room(struct buf *buf, size_t len);

/* Room for `len` bytes at the back; add to buf->len what was written there. */
static inline uint8_t *buf_reserve(struct buf *buf, size_t len)
{
	if (!buf->storage || len > buf->capacity - (buf->data - buf->storage) - buf->len)
		buf_make_room(buf, len);
	return buf->data + buf->len;
}

static inline void buf_add(struct buf *buf, const void *data, size_t len)
{
	if (!len)
		return;
	memcpy(buf_reserve(buf, len), data, len);
	buf->len += len;
}

static inline void buf_add_text(struct buf *buf, const char *text)
{
	buf_add(buf, text, strlen(text));
}

/* Of the bytes in `parts`, those from `start` to `end`. */
void buf_add_parts(struct buf *buf, const struct iovec *parts, size_t start, size_t end);
void buf_add_decimal(struct buf *buf, uint64_t value);
/* The low `width` bytes of `value`, big-endian. */
void buf_add_uint(struct buf *buf, uint32_t value, size_t width);
void buf_printf(struct buf *buf, const char *format, ...) PRINTF(2, 3);

/*
 * Any bytes as a quoted JSON string of printable ASCII, which is inert on a terminal too.
 * Other bytes become \u00XX.
 */
void buf_add_json(struct buf *buf, struct reader text);

/* Appends all that `fd` yields. Returns 0, -EFBIG past `max` bytes, or read's error. */
int buf_read_all(struct buf *buf, int fd, size_t max);

static inline void buf_consume(struct buf *buf, size_t len)
{
	buf->len -= len;
	buf->data = buf->len ? buf->data + len : buf->storage;
}

/* The content with a NUL after it, valid until the next change. */
const char *buf_text(struct buf *buf);

static inline struct reader buf_reader(const struct buf *buf)
{
	return reader_of(buf->data, buf->len);
}

/* Big-endian. Each returns the next place to write. */
static inline uint8_t *put_u16(uint8_t *out, uint16_t value)
{
	out[0] = value >> 8;
	out[1] = value;
	return out + 2;
}

static inline uint8_t *put_u32(uint8_t *out, uint32_t value)
{
	return put_u16(put_u16(out, value >> 16), value);
}
