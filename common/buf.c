#include "common/buf.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define BUF_MIN_CAPACITY 512
#define BUF_READ_SIZE 16384

/* Slides only when that moves no more than was consumed, so that a queue costs linear time. */
void buf_make_room(struct buf *buf, size_t len)
{
	size_t consumed = buf->data - buf->storage;

	if (buf->storage && consumed >= buf->len) {
		memcpy(buf->storage, buf->data, buf->len);
		consumed = 0;
	}
	if (!buf->storage || len > buf->capacity - consumed - buf->len) {
		buf->capacity = MAX(consumed + buf->len + MAX(len, buf->len), BUF_MIN_CAPACITY);
		buf->storage = xreallocarray(buf->storage, buf->capacity, 1);
	}
	buf->data = buf->storage + consumed;
}

void buf_add_parts(struct buf *buf, const struct iovec *parts, size_t start, size_t end)
{
	for (size_t at = 0; start < end; at += parts++->iov_len) {
		size_t stop = MIN(end, at + parts->iov_len);

		if (stop <= start)
			continue;
		buf_add(buf, (const uint8_t *)parts->iov_base + (start - at), stop - start);
		start = stop;
	}
}

void buf_add_decimal(struct buf *buf, uint64_t value)
{
	char digits[20];
	size_t first = sizeof(digits);

	do
		digits[--first] = '0' + value % 10;
	while (value /= 10);
	buf_add(buf, digits + first, sizeof(digits) - first);
}

void buf_add_uint(struct buf *buf, uint32_t value, size_t width)
{
	uint8_t *out = buf_reserve(buf, width);

	buf->len += width;
	for (; width--; value >>= 8)
		out[width] = value;
}

void buf_printf(struct buf *buf, const char *format, ...)
{
	va_list arguments;

	for (size_t room = 128;;) {
		va_start(arguments, format);
		int len = vsnprintf((char *)buf_reserve(buf, room), room, format, arguments);
		va_end(arguments);
		if (len < 0)
			die("vsnprintf: %m");
		if ((size_t)len < room) {
			buf->len += len;
			return;
		}
		room = (size_t)len + 1;
	}
}

void buf_add_json(struct buf *buf, struct reader text)
{
	static const char hex[] = "0123456789abcdef";
	uint8_t *start = buf_reserve(buf, 6 * text.len + 2);
	uint8_t *out = start;

	*out++ = '"';
	for (size_t i = 0; i < text.len; i++) {
		uint8_t c = text.data[i];

		if (c < ' ' || c > '~') {
			out = mempcpy(out, "\\u00", 4);
			*out++ = hex[c >> 4];
			*out++ = hex[c & 15];
			continue;
		}
		if (c == '"' || c == '\\')
			*out++ = '\\';
		*out++ = c;
	}
	*out++ = '"';
	buf->len += out - start;
}

int buf_read_all(struct buf *buf, int fd, size_t max)
{
	for (size_t total = 0; total <= max;) {
		ssize_t got = read(fd, buf_reserve(buf, BUF_READ_SIZE), BUF_READ_SIZE);

		if (got <= 0)
			return got ? -errno : 0;
		buf->len += got;
		total += got;
	}
	return -EFBIG;
}

const char *buf_text(struct buf *buf)
{
	*buf_reserve(buf, 1) = '\0';
	return (const char *)buf->data;
}
