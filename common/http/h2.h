/* What the HTTP/2 server and client share: a session on a wire, and the bodies of its streams. */
#pragma once

#include <nghttp2/nghttp2.h>

#include "common/http/codec.h"

struct h2_stream {
	struct http_stream stream;
	struct h2_session *session;
	LIST_ENTRY(h2_stream) link;
	struct turn_task reaper;
	struct event *continue_timer; /* the client's, for a request with Expect */
	int32_t id;		      /* 0 until nghttp2 knows of it */
	bool is_head;		      /* the request's method */
	bool continued;		      /* a 100 has been passed on */

	/* From the wire. */
	enum http_phase incoming;
	bool heard;
	uint64_t received;
	bool widest;
	size_t uncredited; /* passed on while the receiver was paused */

	/* To the wire. */
	enum http_phase outgoing;
	bool deferred; /* nghttp2 waits to be told of more */
	struct buf out;
	struct reader lent; /* a piece that is framed from where it lies, when `out` is empty */
	struct http_head *trailers;
	size_t counted;
};

/* How the server and the client differ. */
struct h2_role {
	bool is_server;
	int32_t wide_window;   /* for a stream that has shown that it carries bulk */
	int32_t widest_window; /* or 0; for a few whose party has taken as much as that */
	/* A head came, not yet checked; or NULL, for one that is too large. */
	void (*head_received)(struct h2_stream *stream, struct http_head *head);
	void (*head_to_send)(struct http_stream *stream, const struct http_head *head);
	/* May be NULL. The number of streams changed, or the session's state did. */
	void (*changed)(struct h2_session *session);
};

struct h2_session {
	const struct h2_role *role;
	void *owner;
	struct wire *wire; /* NULL once it has let go */
	nghttp2_session *nghttp2;
	LIST_HEAD(, h2_stream) streams;
	size_t n_streams;
	uint64_t n_answered;
	unsigned n_refused;
	struct turn_task reaper;
	bool inside; /* nghttp2 is on the stack */

	/* The one header block that is arriving. */
	struct buf block;
	size_t block_size, block_fields;
};

struct h2_session *h2_session_new(struct wire *wire, const struct h2_role *role, void *owner);
/* Lets go of the wire in that way, and fails every stream. */
void h2_session_end(struct h2_session *session, void (*how)(struct wire *wire), const char *why);

struct h2_stream *h2_stream_new(struct h2_session *session);
/* Fails the stream toward both its party and the wire. */
void h2_stream_reset(struct h2_stream *stream, const struct http_failure *failure);
/* What nghttp2 reads the stream's outgoing body from. */
nghttp2_data_provider h2_stream_provider(struct h2_stream *stream);

/* h2_fields.c. Results live in memory that the next call reuses. */

void h2_block_add(struct h2_session *session, struct reader name, struct reader value);
/* Returns false if the block is too large. Otherwise `head` points into it. */
bool h2_block_read(struct h2_session *session, struct http_head *head);

struct h2_fields {
	const nghttp2_nv *list;
	size_t count;
};

/* For a request, a reply or trailers. */
struct h2_fields h2_fields_of(const struct http_head *head, bool tls);
