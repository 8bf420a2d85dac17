/*
 * HTTP/1 and HTTP/2 on a wire: toward the guest as a server, toward an origin as a client. A codec
 * takes over the wire's ops, lets go of the wire when it is done, and then frees itself.
 */
#pragma once

#include "common/http/stream.h"
#include "common/http/wire.h"

/* Streams that a guest may have open on one HTTP/2 connection. */
#define HTTP2_STREAMS_MAX 256

/* A member of a structure that lasts as long as the wire. */
struct http_server {
	/* Joins `stream` to a party, to which the head is then sent. */
	void (*request)(struct http_server *server, struct http_stream *stream,
			const struct http_head *head);
	/* The request is malformed: joins `stream` to a party that answers so and closes. */
	void (*refuse)(struct http_server *server, struct http_stream *stream,
		       const struct http_failure *failure);
	struct reader default_authority; /* for HTTP/1.0 without Host */
};

/* Called from the wire's `input`, each starts with what that leaves. */
void h1_serve(struct wire *wire, struct http_server *owner);
void h2_serve(struct wire *wire, struct http_server *server);

/* A member of the pool's connection. */
struct http_client {
	/* The pool sets this. Called when any of the three that follow has changed. */
	void (*changed)(struct http_client *client);
	bool has_room; /* it can take another stream */
	bool busy;     /* it has one */
	bool gone;     /* it has let go of the wire, and will not touch this structure again */

	/* The codec sets these. */
	void *codec;
	/* A stream for the caller to join at once. */
	struct http_stream *(*open)(void *codec);
	/* Closes: cleanly if it is not busy, or else failing its streams for this reason. */
	void (*close)(void *codec, const char *why);
};

void h1_connect(struct wire *wire, struct http_client *owner);
void h2_connect(struct wire *wire, struct http_client *client);
