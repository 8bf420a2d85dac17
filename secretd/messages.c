/* Distrusts the framing, which is an origin's. */
#include "secretd/messages.h"

#define FRAME_FINAL 0x80
#define FRAME_RESERVED 0x70
#define FRAME_CONTROL 0x08
#define FRAME_OPCODE 0x0f
#define FRAME_MASKED 0x80
#define LENGTH_SHORT_MAX 125
#define LENGTH_IN_16_BITS 126
#define LENGTH_IN_64_BITS 127

#define ENVELOPE_PREFIX 5
#define ENVELOPE_COMPRESSED 0x01
#define DECODE_STEP (32 * 1024)

static void add_frame(uint8_t first_byte, struct reader payload, struct buf *out)
{
	buf_add_uint(out, first_byte, 1);
	if (payload.len <= LENGTH_SHORT_MAX) {
		buf_add_uint(out, payload.len, 1);
	} else if (payload.len <= UINT16_MAX) {
		buf_add_uint(out, LENGTH_IN_16_BITS, 1);
		buf_add_uint(out, payload.len, 2);
	} else {
		buf_add_uint(out, LENGTH_IN_64_BITS, 1);
		buf_add_uint(out, (uint64_t)payload.len >> 32, 4);
		buf_add_uint(out, payload.len, 4);
	}
	buf_add(out, payload.data, payload.len);
}

static size_t header_len(const struct buf *frame)
{
	uint8_t length = frame->len >= 2 ? frame->data[1] & ~FRAME_MASKED : 0;

	return length == LENGTH_IN_64_BITS ? 10 : length == LENGTH_IN_16_BITS ? 4 : 2;
}

static const char *read_header(struct websocket *socket)
{
	struct reader header = buf_reader(&socket->frame);
	uint8_t first = reader_u8(&header);
	uint8_t second = reader_u8(&header);

	socket->first_byte = first;
	socket->in_payload = true;
	socket->left = header.len ? 0 : second;
	while (header.len)
		socket->left = socket->left << 8 | reader_u8(&header);
	socket->frame.len = 0;
	if (first & FRAME_RESERVED || second & FRAME_MASKED)
		return "a WebSocket frame is compressed or masked";
	if (first & FRAME_CONTROL)
		return first & FRAME_FINAL && socket->left <= LENGTH_SHORT_MAX
			       ? NULL
			       : "a WebSocket control frame is too long";
	if (socket->in_message == !!(first & FRAME_OPCODE))
		return "WebSocket fragments are out of order";
	if (!socket->in_message)
		socket->opcode = first & FRAME_OPCODE;
	socket->in_message = !(first & FRAME_FINAL);
	return NULL;
}

/* It may come between two fragments, so it stays out of their stream. */
static void pass_control(const struct websocket *socket, const struct lease *lease, struct buf *out)
{
	AUTO_BUF struct buf clean = { 0 };
	struct reader payload = buf_reader(&socket->frame);

	if (scrub_text(lease, payload, &clean))
		payload = reader_of(clean.data, MIN(clean.len, LENGTH_SHORT_MAX));
	add_frame(socket->first_byte, payload, out);
}

static void pass_data(struct websocket *socket, struct scrub *scrub, struct buf *out)
{
	AUTO_BUF struct buf clean = { 0 };
	bool last = !socket->left && !socket->in_message;

	scrub_feed(scrub, buf_reader(&socket->frame), last, &clean);
	if (!clean.len && !last)
		return;
	add_frame((last ? FRAME_FINAL : 0) | socket->opcode, buf_reader(&clean), out);
	socket->opcode = 0;
}

static size_t collect(struct buf *frame, struct reader *piece, uint64_t wanted)
{
	struct reader part = reader_take(piece, MIN(piece->len, wanted));

	buf_add(frame, part.data, part.len);
	return part.len;
}

const char *websocket_feed(struct websocket *socket, struct scrub *scrub, struct reader piece,
			   struct buf *out)
{
	struct buf *frame = &socket->frame;

	while (piece.len) {
		if (!socket->in_payload) {
			collect(frame, &piece, header_len(frame) - frame->len);
			if (frame->len < header_len(frame))
				continue;
			const char *fault = read_header(socket);
			if (fault)
				return fault;
		}
		socket->left -= collect(frame, &piece,
					MIN(socket->left, WEBSOCKET_FRAGMENT_MAX - frame->len));
		if (socket->left && frame->len < WEBSOCKET_FRAGMENT_MAX)
			continue;
		if (socket->first_byte & FRAME_CONTROL)
			pass_control(socket, scrub->lease, out);
		else
			pass_data(socket, scrub, out);
		wipe_buf(frame);
		socket->in_payload = socket->left > 0;
	}
	return NULL;
}

void websocket_free(struct websocket *socket)
{
	wipe_buf(&socket->frame);
}

/* Takes from `piece` what belongs to one message. */
static struct reader take_message(struct envelopes *envelopes, struct reader *piece)
{
	struct reader start = *piece;

	for (; piece->len && envelopes->prefix_read < ENVELOPE_PREFIX; envelopes->prefix_read++)
		envelopes->left = envelopes->left << 8 | reader_u8(piece);
	if (envelopes->prefix_read == ENVELOPE_PREFIX) {
		envelopes->left -= reader_take(piece, MIN(piece->len, envelopes->left)).len;
		if (!envelopes->left)
			envelopes->prefix_read = 0;
	}
	return reader_of(start.data, start.len - piece->len);
}

static bool decode(enum coding coding, struct reader input, size_t max, struct buf *plain)
{
	struct decoder *decoder = decoder_new(coding);
	ssize_t len;

	do {
		len = decoder_run(decoder, &input, buf_reserve(plain, DECODE_STEP), DECODE_STEP);
		plain->len += MAX(len, 0);
	} while (len >= 0 && plain->len <= max && (input.len || len == DECODE_STEP));
	bool good = len >= 0 && plain->len <= max && decoder_complete(decoder);

	decoder_free(decoder);
	return good;
}

static const char *pass_compressed(struct envelopes *envelopes, struct scrub *scrub, bool last,
				   struct buf *out)
{
	AUTO_BUF struct buf prefix = { 0 };
	AUTO_WIPE struct buf plain = { 0 };
	struct reader message = buf_reader(&envelopes->compressed);

	if (envelopes->coding != CODING_GZIP && envelopes->coding != CODING_DEFLATE)
		return "a gRPC message is compressed with neither gzip nor deflate";
	if (message.len > ENVELOPE_DECODED_MAX)
		return "a compressed gRPC message exceeds 16 MiB";
	if (envelopes->prefix_read)
		return NULL;
	buf_add_uint(&prefix, reader_u8(&message) & ~ENVELOPE_COMPRESSED, 1);
	reader_u32(&message);
	if (!decode(envelopes->coding, message,
		    ENVELOPE_DECODED_MAX - MIN(out->len, ENVELOPE_DECODED_MAX), &plain))
		return "a compressed gRPC message is damaged or exceeds 16 MiB";
	buf_add_uint(&prefix, plain.len, 4);
	scrub_feed(scrub, buf_reader(&prefix), false, out);
	scrub_feed(scrub, buf_reader(&plain), last, out);
	buf_free(&envelopes->compressed);
	return NULL;
}

/*
 * The body is scrubbed as one stream, since an echo could make up envelopes that cut a value in
 * two. They only say when to let the end go: when a message is over and nothing follows it yet.
 */
const char *envelopes_feed(struct envelopes *envelopes, struct scrub *scrub, struct reader piece,
			   struct buf *out)
{
	const char *fault = NULL;

	while (piece.len && !fault) {
		bool compressed = envelopes->prefix_read ? envelopes->compressed.len > 0
							 : piece.data[0] & ENVELOPE_COMPRESSED;
		struct reader part = take_message(envelopes, &piece);
		bool last = !piece.len && !envelopes->prefix_read;

		if (compressed) {
			buf_add(&envelopes->compressed, part.data, part.len);
			fault = pass_compressed(envelopes, scrub, last, out);
		} else {
			scrub_feed(scrub, part, last, out);
		}
	}
	return fault;
}

void envelopes_free(struct envelopes *envelopes)
{
	buf_free(&envelopes->compressed);
}
