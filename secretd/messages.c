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

/*
 * The body is scrubbed as one stream, since an echo could make up envelopes that cut a value in
 * two. They only say when to let the end go: when a message is over and nothing follows it yet.
 */
const char *envelopes_feed(struct envelopes *envelopes, struct scrub *scrub, struct reader piece,
			   struct buf *out)
{
	for (struct reader rest = piece; rest.len;) {
		if (envelopes->prefix_read == ENVELOPE_PREFIX)
			envelopes->left -= reader_take(&rest, MIN(rest.len, envelopes->left)).len;
		else if (envelopes->prefix_read++)
			envelopes->left = envelopes->left << 8 | reader_u8(&rest);
		else if (reader_u8(&rest) & ENVELOPE_COMPRESSED)
			return "a gRPC message is compressed";
		if (envelopes->prefix_read == ENVELOPE_PREFIX && !envelopes->left)
			envelopes->prefix_read = 0;
	}
	scrub_feed(scrub, piece, !envelopes->prefix_read, out);
	return NULL;
}
