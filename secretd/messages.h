/* Scrubbing for bodies that are a series of messages, each of which must go out when it ends. */
#pragma once

#include "secretd/coding.h"
#include "secretd/scrub.h"

/* Longer frames reach the guest as several fragments. */
#define WEBSOCKET_FRAGMENT_MAX (64 * 1024)

/* A server's side of a WebSocket. All zeros to begin with. */
struct websocket {
	struct buf frame; /* a header until it is whole, then payload */
	bool in_payload, in_message;
	uint8_t first_byte;
	uint8_t opcode; /* for the next fragment that goes out */
	uint64_t left;	/* of the payload */
};

/* Appends frames to `out`. Returns NULL, or a phrase if the piece cannot be scrubbed. */
const char *websocket_feed(struct websocket *socket, struct scrub *scrub, struct reader piece,
			   struct buf *out);
void websocket_free(struct websocket *socket);

/* For a compressed message, before and after it is decoded. gRPC's own default is 4 MiB. */
#define ENVELOPE_DECODED_MAX (16 << 20)

/* gRPC's messages, each after a flag and a length. Set the first; the rest starts as zeros. */
struct envelopes {
	enum coding coding; /* of those that are compressed, which the guest gets decoded */
	unsigned prefix_read;
	uint32_t left;	       /* of the message */
	struct buf compressed; /* such a message with its prefix, until it is whole */
};

/* Like websocket_feed. The scrub must keep lengths. */
const char *envelopes_feed(struct envelopes *envelopes, struct scrub *scrub, struct reader piece,
			   struct buf *out);
void envelopes_free(struct envelopes *envelopes);
