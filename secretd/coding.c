/* Distrusts the compressed bytes, which are an origin's. */
#include "secretd/coding.h"

#include <errno.h>
#include <stdlib.h>
#define ZLIB_CONST
#include <zlib.h>

#include "secretd/locked.h"

#define WINDOW_GZIP (MAX_WBITS + 16)
#define WINDOW_RAW (-MAX_WBITS)

struct decoder {
	z_stream zlib;
	enum coding coding;
	bool started, inside;
	uint64_t read, written;
};

static enum coding coding_named(struct reader name)
{
	if (!name.len || http_text_is(name, "identity"))
		return CODING_NONE;
	if (http_text_is(name, "gzip") || http_text_is(name, "x-gzip"))
		return CODING_GZIP;
	return http_text_is(name, "deflate") ? CODING_DEFLATE : CODING_UNREADABLE;
}

static struct reader readable_offers(struct edit *request, struct reader offers)
{
	AUTO_BUF struct buf kept = { 0 };
	bool all = true;

	for (struct reader rest = offers; rest.len;) {
		struct reader offer = http_list_next(&rest);
		const uint8_t *weight = memchr(offer.data, ';', offer.len);
		struct reader name = weight ? reader_of(offer.data, weight - offer.data) : offer;

		if (coding_named(http_trim(name)) == CODING_UNREADABLE) {
			all = false;
			continue;
		}
		buf_add_text(&kept, kept.len ? ", " : "");
		buf_add(&kept, offer.data, offer.len);
	}
	if (all)
		return offers;
	return kept.len ? edit_keep(request, buf_reader(&kept)) : HTTP_TEXT("identity");
}

void coding_restrict(struct edit *request)
{
	for (size_t i = 0; i < request->head.n_fields; i++) {
		struct http_field *field = &request->head.fields[i];

		if (http_text_is(field->name, "accept-encoding"))
			field->value = readable_offers(request, field->value);
		else if (http_text_is(field->name, "grpc-accept-encoding") ||
			 http_text_is(field->name, "connect-accept-encoding"))
			field->value = HTTP_TEXT("identity");
	}
	if (request->head.websocket)
		edit_remove(request, "sec-websocket-extensions");
}

enum coding coding_of(const struct http_head *reply)
{
	enum coding found = CODING_NONE;

	for (size_t i = 0; i < reply->n_fields; i++) {
		if (!http_text_is(reply->fields[i].name, "content-encoding"))
			continue;
		for (struct reader list = reply->fields[i].value; list.len;) {
			enum coding coding = coding_named(http_list_next(&list));

			if (coding != CODING_NONE)
				found = found == CODING_NONE ? coding : CODING_UNREADABLE;
		}
	}
	return found;
}

enum coding coding_of_messages(const struct http_head *reply)
{
	return coding_named(head_value(reply, "grpc-encoding"))
		       ?: coding_named(head_value(reply, "connect-content-encoding"));
}

static void *take(UNUSED void *arg, unsigned count, unsigned size)
{
	return xreallocarray(NULL, count, size);
}

/* zlib's window holds the last 32 KiB of the reply, not yet scrubbed. */
static void wipe(UNUSED void *arg, void *allocated)
{
	wipe_free(allocated);
}

struct decoder *decoder_new(enum coding coding)
{
	struct decoder *decoder = NEW(struct decoder);

	decoder->coding = coding;
	decoder->zlib.zalloc = take;
	decoder->zlib.zfree = wipe;
	if (inflateInit2(&decoder->zlib, coding == CODING_GZIP ? WINDOW_GZIP : MAX_WBITS) != Z_OK)
		die("cannot start zlib");
	return decoder;
}

void decoder_free(struct decoder *decoder)
{
	if (decoder)
		inflateEnd(&decoder->zlib);
	free(decoder);
}

/* gzip may have several members. Some servers send "deflate" without zlib's wrapping. */
static bool begin_member(struct decoder *decoder, uint8_t first)
{
	bool wrapped = (first & 0x8f) == Z_DEFLATED;

	if (decoder->coding == CODING_GZIP)
		inflateReset(&decoder->zlib);
	else if (decoder->started)
		return false;
	else if (!wrapped)
		inflateReset2(&decoder->zlib, WINDOW_RAW);
	decoder->started = decoder->inside = true;
	return true;
}

ssize_t decoder_run(struct decoder *decoder, struct reader *input, uint8_t *out, size_t size)
{
	z_stream *zlib = &decoder->zlib;

	if (!decoder->inside && !input->len)
		return 0;
	if (!decoder->inside && !begin_member(decoder, input->data[0]))
		return -EBADMSG;
	zlib->next_in = input->data;
	zlib->avail_in = input->len;
	zlib->next_out = out;
	zlib->avail_out = size;
	int status = inflate(zlib, Z_SYNC_FLUSH);

	if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
		return -EBADMSG;
	decoder->inside = status != Z_STREAM_END;
	decoder->read += reader_take(input, input->len - zlib->avail_in).len;
	decoder->written += size - zlib->avail_out;
	if (decoder->written > CODING_FREE_GROWTH + CODING_RATIO_MAX * decoder->read)
		return -EFBIG;
	return size - zlib->avail_out;
}

bool decoder_complete(const struct decoder *decoder)
{
	return !decoder->inside;
}
