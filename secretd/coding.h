/* The content codings that secretd can read, and so can scrub. */
#pragma once

#include "common/buf.h"
#include "secretd/edit.h"

/* A compression bomb has grown past this many bytes, and then this many times its size. */
#define CODING_FREE_GROWTH (16 << 20)
#define CODING_RATIO_MAX 200

enum coding {
	CODING_NONE,
	CODING_GZIP,
	CODING_DEFLATE,
	CODING_UNREADABLE,
};

/* Takes out of a request whatever invites a reply that cannot be read. */
void coding_restrict(struct edit *request);

/* What a reply's Content-Encoding fields add up to. */
enum coding coding_of(const struct http_head *reply);

/* What those of a gRPC reply's messages that are flagged so are compressed with. */
enum coding coding_of_messages(const struct http_head *reply);

struct decoder;

struct decoder *decoder_new(enum coding coding);
/* Accepts NULL. */
void decoder_free(struct decoder *decoder);

/*
 * Decodes from `input`, taking off what it used, into the `size` bytes at `out`. Returns how many
 * it wrote, which is `size` if there may be more; -EBADMSG; or -EFBIG for a bomb.
 */
ssize_t decoder_run(struct decoder *decoder, struct reader *input, uint8_t *out, size_t size);

/* Whether the input may end here. */
bool decoder_complete(const struct decoder *decoder);
