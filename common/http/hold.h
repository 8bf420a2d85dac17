/* The start of a request, kept by a filter that cannot pass it on yet, or may have to again. */
#pragma once

#include "common/buf.h"
#include "common/http/stream.h"

/* All zeros is empty. Whoever fills it pauses the sender, or gives up, before it grows long. */
struct http_hold {
	struct http_head *head, *trailers;
	struct buf body;
	bool ended;
	size_t counted;
};

void http_hold_head(struct http_hold *hold, const struct http_head *head);
void http_hold_body(struct http_hold *hold, struct reader piece);
void http_hold_end(struct http_hold *hold, const struct http_head *trailers);

/* Sends all that is held, and keeps it. */
void http_hold_replay(const struct http_hold *hold, struct http_stream *stream);
void http_hold_free(struct http_hold *hold);
