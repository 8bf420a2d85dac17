/* The protobuf codec: HTTP streams on the channel between tlsd and secretd. */
#pragma once

#include "common/http/pool.h"

/* Past this many open streams, further ones get a 503. */
#define HTTP_LINK_STREAMS_MAX 16384
/* How many bytes of one direction of a stream may be on their way. */
#define HTTP_LINK_WINDOW (512 * 1024)

struct http_link;

/* Called once, from the loop, when the peer has gone or broken the protocol. Free the link. */
typedef void http_link_lost_fn(void *arg, const char *why);
/* Must join `stream` to a party. The route is well-formed, but only tlsd's word. */
typedef void http_link_accept_fn(void *arg, const struct http_route *route,
				 struct http_stream *stream);

/* tlsd's end and secretd's. Each takes `fd`. */
struct http_link *http_link_connect(struct event_base *base, int fd, http_link_lost_fn *lost,
				    void *arg);
struct http_link *http_link_serve(struct event_base *base, int fd, http_link_accept_fn *accept,
				  http_link_lost_fn *lost, void *arg);

/* Fails every open stream with a 502. Not from a stream's own call. Accepts NULL. */
void http_link_free(struct http_link *link);

/* For tlsd: joins `stream` to secretd, and borrows `route` until it closes. It may send at once. */
void http_link_open(struct http_link *link, const struct http_route *route,
		    struct http_stream *stream);

/* For secretd: stops or resumes reading. Accepts NULL. */
void http_link_hold(struct http_link *link, bool held);
