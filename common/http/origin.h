/* Inside the pool: each origin, its connections, and the requests that wait for one. */
#pragma once

#include "common/http/codec.h"
#include "common/http/hold.h"
#include "common/http/pool.h"

#define POOL_IDLE_MS 60000
#define POOL_IDLE_MAX 1024
/* Origins with no connection, remembered for their TLS session. */
#define POOL_DORMANT_MAX 64
#define POOL_HANDSHAKE_MS 30000

struct http_pool {
	struct wire_set *wires;
	struct trust *trust;
	SSL_CTX *tls; /* made on first need */
	struct table origins;
	struct table dials; /* connections, by ticket, until their Grant */
	uint64_t last_ticket;
	TAILQ_HEAD(, connection) all, idle; /* the longest idle first */
	TAILQ_HEAD(, origin) dormant;
	size_t n_idle, n_dormant;
	struct event *expiry;
};

/* Has no padding, and is compared as bytes up to the end of the name. */
struct origin_key {
	struct endpoint to;
	bool tls, h2c;
	bool h1_only; /* for WebSockets */
	bool pinned;  /* or a socket from before the lookup would stand in for one from after it */
	struct hostname name;
};

struct origin {
	struct http_pool *pool;
	struct origin_key key;
	struct table_node node;
	struct turn_task task;
	TAILQ_HEAD(pool_requests, pool_request) waiting;
	LIST_HEAD(, connection) ready; /* those with room, the last used first */
	size_t n_waiting, n_connecting, n_connections;
	bool multiplexes; /* so far as is known; then one new connection at a time is enough */
	SSL_SESSION *session;
	bool session_verified;
	bool is_dormant;
	TAILQ_ENTRY(origin) dormant_link;
};

struct connection {
	struct origin *origin;
	struct http_client client; /* once it is connected */
	struct http_assurance assurance;
	struct wire *wire;
	uint64_t ticket, flow;
	struct table_node node;
	struct event *deadline;
	const char *untrusted; /* why the handshake was stopped */
	bool is_ready, is_idle;
	int64_t idle_since_ms;
	LIST_ENTRY(connection) ready_link;
	TAILQ_ENTRY(connection) all_link, idle_link;
};

/* connection.c: starts one more for the origin, with the socket of `flow` if policyd has one. */
void connection_dial(struct origin *origin, uint64_t flow);
void connection_close(struct connection *connection, const char *why);

/* pool.c: gives waiting requests to connections with room, and dials for the rest. */
void origin_serve(struct origin *origin);
/* pool.c: a dial came to nothing. */
void origin_fail(struct origin *origin, const struct http_failure *failure);
