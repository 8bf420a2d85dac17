/*
 * Connections to origins, shared by all of the guest's connections. The pool gets its sockets
 * from policyd, verifies origins, speaks whichever HTTP they choose, and sends a request again
 * when that is safe. Every failure closes the stream with a status and a reason.
 */
#pragma once

#include "common/addr.h"
#include "common/hostname.h"
#include "common/http/stream.h"
#include "proto/flow.pb-c.h"

/* Where a request goes. */
struct http_route {
	struct endpoint to;
	bool tls;
	bool sni;	      /* the guest gave `name` as its SNI */
	bool h2c;	      /* the guest speaks HTTP/2 without TLS, so the origin must too */
	bool pinned;	      /* policyd told tlsd that `name` is pinned to the address */
	struct hostname name; /* the SNI, else the name in Host; empty if that is an address */
	uint64_t flow;	      /* the guest's flow, for Dial */
};

/* What this process itself knows of a connection to an origin. */
struct http_assurance {
	bool verified; /* it is TLS, and the certificate is good for the route's name or address */
	bool pinned;   /* policyd's Grant said so */
};

/*
 * Called when a connection has been chosen, before anything is written to it; and again, for a
 * filter that starts afresh, if the request is retried on another. Returns a filter, which the
 * pool joins in between itself and that connection, or NULL for none. It is never called once the
 * stream has closed, so `arg` may be the exchange.
 */
typedef struct http_filter *http_pool_filter_fn(void *arg, const struct http_assurance *assurance);

struct http_pool;

/* Joins `stream` to the origin. The request may be sent at once. `filter` may be NULL. */
void http_pool_open(struct http_pool *pool, const struct http_route *route,
		    struct http_stream *stream, http_pool_filter_fn *filter, void *arg);

/* The rest is for proxy.c. */

struct trust;
struct wire_set;

struct http_pool *http_pool_new(struct wire_set *wires);

/* Takes `trust`, and closes the connections that are no longer good under it. */
void http_pool_set_trust(struct http_pool *pool, struct trust *trust);

/* Takes `*fd` if the grant is the answer to a Dial. Returns 0 or -EBADMSG. */
int http_pool_on_grant(struct http_pool *pool, const Grant *grant, int *fd);
