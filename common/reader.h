/*
 * The one reader for untrusted bytes. It never reads past its end. A failure sticks: later reads
 * give zeros and empty readers, so a parser checks once, when it is done. Integers are big-endian.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Borrows its bytes. Two words, so that it is passed and returned in registers. */
struct reader {
	const uint8_t *data;
	size_t len;
};

/*
 * A failed reader has no length, so all that is taken from it has failed too. It points at the
 * second of these, since a pointer to the first may also be the end of some other array.
 */
extern const uint8_t reader_failure[2];

static inline struct reader reader_of(const void *data, size_t len)
{
	return (struct reader){ .data = data, .len = len };
}

static inline struct reader reader_of_text(const char *text)
{
	return reader_of(text, strlen(text));
}

static inline void reader_fail(struct reader *r)
{
	*r = reader_of(reader_failure + 1, 0);
}

static inline bool reader_failed(struct reader r)
{
	return r.data == reader_failure + 1;
}

/* Everything was there, and nothing is left. */
static inline bool reader_done(const struct reader *r)
{
	return !reader_failed(*r) && r->len == 0;
}

/* The next `len` bytes, as a reader of their own. */
static inline struct reader reader_take(struct reader *r, size_t len)
{
	if (len > r->len) {
		reader_fail(r);
		return *r;
	}
	struct reader part = reader_of(r->data, len);
	/* An empty reader may have no address, and C adds not even zero to that. */
	r->data = len ? r->data + len : r->data;
	r->len -= len;
	return part;
}

static inline void reader_copy(struct reader *r, void *out, size_t len)
{
	struct reader part = reader_take(r, len);

	if (reader_failed(part))
		memset(out, 0, len);
	else
		memcpy(out, part.data, len);
}

static inline uint32_t reader_uint(struct reader *r, size_t width)
{
	struct reader part = reader_take(r, width);
	uint32_t value = 0;

	for (size_t i = 0; i < part.len; i++)
		value = value << 8 | part.data[i];
	return value;
}

static inline uint8_t reader_u8(struct reader *r)
{
	return reader_uint(r, 1);
}

static inline uint16_t reader_u16(struct reader *r)
{
	return reader_uint(r, 2);
}

static inline uint32_t reader_u32(struct reader *r)
{
	return reader_uint(r, 4);
}

/* A length of one or two bytes, then that many bytes. */
static inline struct reader reader_vec8(struct reader *r)
{
	return reader_take(r, reader_u8(r));
}

static inline struct reader reader_vec16(struct reader *r)
{
	return reader_take(r, reader_u16(r));
}

static inline bool reader_equals(struct reader r, const char *text)
{
	return r.len == strlen(text) &&
	       (r.len ? memcmp(r.data, text, r.len) == 0 : !reader_failed(r));
}
