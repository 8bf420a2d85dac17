/* Frames in a stream, each after its length. */
#pragma once

#include "common/reader.h"

#define FRAMING_PREFIX_SIZE 4
/* How much framing_seek must see of a frame, with its length, in order to know it. */
#define FRAMING_SEEK_SIZE 24

static inline struct reader framing_take(struct reader *stream)
{
	return reader_take(stream, reader_u32(stream));
}

/* The length of the whole frames that `stream` starts with: one, and more up to `most`. */
size_t framing_whole(struct reader stream, size_t most);

/*
 * For a stream that starts anywhere. Skips to an ARP or IP frame that is as long as its own header
 * says, or else to the last bytes, which are too few to tell. Returns whether it found one.
 */
bool framing_seek(struct reader *stream);
