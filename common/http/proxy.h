/*
 * What tlsd and secretd both do: keep the policy, judge each request, answer for it when it is
 * refused or fails, and record it.
 *
 * Their jails must allow recvfrom, writev, shutdown, lseek and getrandom for this library.
 */
#pragma once

#include "common/daemon.h"
#include "common/http/pool.h"
#include "common/policy/policy.h"

/* Past this many open requests, further ones get a 503. */
#define HTTP_EXCHANGES_MAX 16384
/* Heads are not under HTTP/2's flow control, so 1xx replies are counted instead. */
#define HTTP_INTERIM_MAX 128

/* The first filter of every request. Others only read it, but for `delegated`. */
struct http_exchange {
	struct http_filter filter;
	struct http_proxy *proxy;
	struct http_route route;
	uint64_t id;			  /* of its record */
	struct http_head *request;	  /* as the guest sent it */
	struct request_decision decision; /* under the policy now in force */
	bool delegated;			  /* secretd writes the record, unless it fails here */

	unsigned status, n_interim;
	uint64_t bytes_sent, bytes_received;
	int64_t began_ms;
	struct buf secrets; /* char * */
	size_t counted;
	bool concluded;
	LIST_ENTRY(http_exchange) link;
};

struct http_proxy_ops {
	/*
	 * The request is allowed. Join exchange->filter.origin to the next party, to which the head
	 * is then sent; or call http_exchange_fail.
	 */
	void (*forward)(struct http_exchange *exchange);
	/*
	 * May be NULL. proxy->policy is new. When this returns, open requests are judged again, the
	 * old policy is freed and policyd gets Applied.
	 */
	void (*configured)(struct http_proxy *proxy);
};

/* A member of the daemon's own structure. */
struct http_proxy {
	const struct http_proxy_ops *ops;
	struct daemon *daemon;
	struct policy *policy; /* NULL before the first Configure */
	struct http_pool *pool;
	struct wire_set *wires;
	uint64_t next_record;
	size_t n_exchanges;
	LIST_HEAD(, http_exchange) exchanges; /* the open ones that have been judged */
};

/* Before the jail: what BoringSSL must do while it still can. */
void http_proxy_prepare(void);
/* After daemon_start. Calls turn_init, and pauses policyd's channel until the first Configure. */
void http_proxy_init(struct http_proxy *proxy, struct daemon *daemon,
		     const struct http_proxy_ops *ops);

/* For the daemon's routes: Configure, Grant and Revoke. Each returns what a handler returns. */
int http_proxy_on_configure(struct http_proxy *proxy, struct ipc_message *message);
int http_proxy_on_grant(struct http_proxy *proxy, struct ipc_message *message);
int http_proxy_on_revoke(struct http_proxy *proxy, struct ipc_message *message);

/* Whether so many records wait for policyd that no request should be taken until it drains. */
bool http_proxy_congested(const struct http_proxy *proxy);

/* The id for a record other than a request's, such as a Violation. */
uint64_t http_proxy_record_id(struct http_proxy *proxy);

/*
 * Joins a codec's `stream` to a new exchange, which judges the head when it comes. A failure from
 * further on becomes a JSON reply here, or a reset if a reply has begun.
 */
struct http_exchange *http_exchange_open(struct http_proxy *proxy, const struct http_route *route,
					 struct http_stream *stream);
/* Ends the exchange as if the next party had closed with this. */
void http_exchange_fail(struct http_exchange *exchange, const struct http_failure *failure);

/* Adds a name to the record's list of secrets, once. */
void http_exchange_used_secret(struct http_exchange *exchange, const char *name);
