/* Reading and writing HTTP/1 messages, for its server and its client. */
#pragma once

#include <llhttp.h>

#include "common/http/codec.h"

enum h1_state {
	H1_START_LINE,
	H1_FIELDS,
	H1_COUNTED, /* in a body of declared length */
	H1_CHUNK_LINE,
	H1_CHUNK_DATA,
	H1_TRAILERS,
	H1_UNTIL_EOF,
	H1_DONE,
};

struct h1_parser {
	llhttp_t llhttp;
	enum h1_state state;
	size_t seen; /* of the head or trailers, which stay in the input until they are whole */
	uint64_t left;
	bool is_reply;
	bool to_head; /* the owner sets this for the reply to HEAD */

	/* About the last head. */
	bool old; /* HTTP/1.0 */
	bool keep_alive;
};

enum h1_event {
	H1_MORE,
	H1_HEAD,
	H1_BODY,
	H1_END,
	H1_ERROR,
};

/* Points into the input, and into memory that the next h1_parse of any parser reuses. */
struct h1_item {
	struct http_head head; /* for H1_HEAD; for H1_END, the trailers, if it has fields */
	struct reader body;
	struct http_failure failure; /* as a server would answer */
};

/* Makes ready for a new message. */
void h1_parser_init(struct h1_parser *parser, bool is_reply);

/*
 * Takes the next item off `in`. Whatever is left must be given again. A head is not yet checked
 * with http_request_check or http_reply_check. After a WebSocket's head the parser is H1_DONE, with
 * no H1_END; setting H1_UNTIL_EOF opens the tunnel. Input that ends early yields H1_MORE.
 */
enum h1_event h1_parse(struct h1_parser *parser, struct reader *in, bool eof, struct h1_item *item);

/* Sends an H1_BODY or H1_END on. */
void h1_send_item(struct http_stream *stream, enum h1_event event, const struct h1_item *item);

enum h1_framing {
	H1_NO_BODY,
	H1_RAW, /* counted, or ended by closing */
	H1_CHUNKED,
};

/* `connection` is the value for that header, or NULL. */
void h1_write_head(struct wire *wire, const struct http_head *head, enum h1_framing framing,
		   const char *connection);
void h1_write_body(struct wire *wire, enum h1_framing framing, struct reader piece);
void h1_write_end(struct wire *wire, enum h1_framing framing, const struct http_head *trailers);
