/*
 * The life of one connection to an origin: the Dial, the handshake, use, idleness and the end.
 * Distrusts the origin, and takes only `pinned` on policyd's word.
 */
#include <errno.h>
#include <stdlib.h>

#include "common/http/origin.h"
#include "common/http/trust.h"
#include "common/timer.h"

static struct connection *connection_of(const SSL *ssl)
{
	return SSL_get_app_data(ssl);
}

static void destroy(struct connection *connection)
{
	struct origin *origin = connection->origin;

	TAILQ_REMOVE(&origin->pool->all, connection, all_link);
	event_drop(&connection->deadline);
	free(connection);
	origin->n_connections--;
	turn_defer(&origin->task);
}

void connection_close(struct connection *connection, const char *why)
{
	connection->client.close(connection->client.codec, why);
}

static void on_expiry(UNUSED int fd, UNUSED short what, void *arg)
{
	struct http_pool *pool = arg;

	for (struct connection *oldest; (oldest = TAILQ_FIRST(&pool->idle));) {
		int64_t left = oldest->idle_since_ms + POOL_IDLE_MS - now_ms();

		if (left > 0 && pool->n_idle <= POOL_IDLE_MAX) {
			timer_arm(pool->expiry, left);
			return;
		}
		connection_close(oldest, "it was idle");
	}
}

static void set_idle(struct connection *connection, bool idle)
{
	struct http_pool *pool = connection->origin->pool;

	if (connection->is_idle == idle)
		return;
	connection->is_idle = idle;
	if (!idle) {
		TAILQ_REMOVE(&pool->idle, connection, idle_link);
		pool->n_idle--;
		return;
	}
	TAILQ_INSERT_TAIL(&pool->idle, connection, idle_link);
	connection->idle_since_ms = now_ms();
	if (++pool->n_idle > POOL_IDLE_MAX)
		timer_arm(pool->expiry, 0);
	else if (!evtimer_pending(pool->expiry, NULL))
		timer_arm(pool->expiry, POOL_IDLE_MS);
}

static void on_changed(struct http_client *client)
{
	struct connection *connection = CONTAINER_OF(client, struct connection, client);
	struct origin *origin = connection->origin;

	if (client->has_room && !connection->is_ready)
		LIST_INSERT_HEAD(&origin->ready, connection, ready_link);
	else if (!client->has_room && connection->is_ready)
		LIST_REMOVE(connection, ready_link);
	connection->is_ready = client->has_room;
	set_idle(connection, !client->busy && !client->gone);
	if (client->gone)
		destroy(connection);
	else if (origin->n_waiting)
		turn_defer(&origin->task);
}

static void on_connected(void *arg)
{
	struct connection *connection = arg;
	struct origin *origin = connection->origin;
	const uint8_t *protocol = NULL;
	unsigned len = 0;

	if (connection->wire->ssl)
		SSL_get0_alpn_selected(connection->wire->ssl, &protocol, &len);
	event_drop(&connection->deadline);
	origin->n_connecting--;
	origin->multiplexes = origin->key.h2c || reader_equals(reader_of(protocol, len), "h2");
	connection->client.changed = on_changed;
	(origin->multiplexes ? h2_connect : h1_connect)(connection->wire, &connection->client);
	origin_serve(origin);
}

static void give_up(struct connection *connection, unsigned status, const char *code,
		    const char *what, const char *why)
{
	struct origin *origin = connection->origin;
	const struct origin_key *key = &origin->key;
	AUTO(free)
	char *reason = xasprintf("%s %s%s%s: %s", what, key->name.text, key->name.len ? " at " : "",
				 endpoint_text(&key->to).text, why);

	origin->n_connecting--;
	destroy(connection);
	origin_fail(origin, HTTP_FAILURE(status, code, reason));
}

static void on_handshake_failed(void *arg, const char *why)
{
	struct connection *connection = arg;

	SSL_SESSION_free(MOVE(connection->origin->session));
	if (connection->untrusted)
		give_up(connection, 502, "origin_untrusted", "cannot verify the certificate of",
			connection->untrusted);
	else
		give_up(connection, 502, "origin_tls_failed", "no TLS with", why);
}

static void on_deadline(UNUSED int fd, UNUSED short what, void *arg)
{
	struct connection *connection = arg;

	wire_abort(connection->wire);
	on_handshake_failed(connection, "the handshake timed out");
}

/* Returns whether the connection may be used. */
static bool verify(struct connection *connection)
{
	const struct origin_key *key = &connection->origin->key;
	struct trust *trust = connection->origin->pool->trust;
	const char *error = trust_verify(trust, connection->wire->ssl, &key->name, &key->to.addr);

	connection->assurance.verified = !error;
	connection->untrusted = trust_is_required(trust, &key->name) ? error : NULL;
	return !connection->untrusted;
}

static enum ssl_verify_result_t on_certificate(SSL *ssl, UNUSED uint8_t *alert)
{
	return verify(connection_of(ssl)) ? ssl_verify_ok : ssl_verify_invalid;
}

static int on_session(SSL *ssl, SSL_SESSION *session)
{
	const struct connection *connection = connection_of(ssl);

	SSL_SESSION_free(connection->origin->session);
	connection->origin->session = session;
	connection->origin->session_verified = connection->assurance.verified;
	return 1;
}

static SSL_CTX *new_context(void)
{
	SSL_CTX *context = must(SSL_CTX_new(TLS_with_buffers_method()));

	SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
	SSL_CTX_set_custom_verify(context, SSL_VERIFY_PEER, on_certificate);
	SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_CLIENT);
	SSL_CTX_sess_set_new_cb(context, on_session);
	return context;
}

static void start_tls(struct connection *connection)
{
	struct origin *origin = connection->origin;
	struct http_pool *pool = origin->pool;
	struct reader protocols =
		origin->key.h1_only ? HTTP_TEXT("\x08http/1.1") : HTTP_TEXT("\x02h2\x08http/1.1");

	if (!pool->tls)
		pool->tls = new_context();
	SSL *ssl = must(SSL_new(pool->tls));
	SSL_set_connect_state(ssl);
	SSL_set_app_data(ssl, connection);
	SSL_set_alpn_protos(ssl, protocols.data, protocols.len);
	SSL_set_shed_handshake_config(ssl, 1);
	if (origin->key.name.len)
		SSL_set_tlsext_host_name(ssl, origin->key.name.text);
	/* A resumed handshake shows no certificate, and inherits this; a full one replaces it. */
	SSL_set_session(ssl, origin->session);
	connection->assurance.verified = origin->session && origin->session_verified;
	wire_start_tls(connection->wire, ssl);
	connection->deadline = must(evtimer_new(pool->wires->base, on_deadline, connection));
	timer_arm(connection->deadline, POOL_HANDSHAKE_MS);
}

static void send_dial(struct connection *connection, uint64_t flow)
{
	struct http_pool *pool = connection->origin->pool;
	struct origin_key *key = &connection->origin->key;
	Dial dial = DIAL__INIT;

	dial.ticket = connection->ticket = ++pool->last_ticket;
	dial.flow = connection->flow = flow;
	dial.protocol = PROTOCOL__TCP;
	dial.address = addr_to_wire(&key->to.addr);
	dial.port = key->to.port;
	dial.wire = key->tls ? WIRE__TLS : WIRE__HTTP;
	dial.name = key->name.text;
	table_add(&pool->dials, &connection->node, &connection->ticket, sizeof(connection->ticket));
	ipc_send(pool->wires->policyd, &dial.base);
}

void connection_dial(struct origin *origin, uint64_t flow)
{
	struct connection *connection = NEW(struct connection);

	connection->origin = origin;
	origin->n_connections++;
	origin->n_connecting++;
	TAILQ_INSERT_TAIL(&origin->pool->all, connection, all_link);
	send_dial(connection, flow);
}

/* The flow's socket was connected when the guest's was, and the origin may have tired of it. */
static bool is_stale(int fd)
{
	uint8_t byte;

	return recv(fd, &byte, 1, MSG_PEEK) >= 0 || errno != EAGAIN;
}

static void take_socket(struct connection *connection, const Grant *grant, int fd)
{
	static const struct wire_ops ops = { .failed = on_handshake_failed,
					     .secured = on_connected };
	struct origin *origin = connection->origin;

	connection->wire = wire_new(origin->pool->wires, fd, grant->id, &ops, connection);
	connection->assurance.pinned = grant->pinned;
	if (connection->flow && is_stale(fd)) {
		wire_abort(MOVE(connection->wire));
		send_dial(connection, 0);
	} else if (origin->key.tls) {
		start_tls(connection);
	} else {
		on_connected(connection);
	}
}

int http_pool_on_grant(struct http_pool *pool, const Grant *grant, int *fd)
{
	struct connection *connection = TABLE_FIND(&pool->dials, &grant->ticket,
						   sizeof(grant->ticket), struct connection, node);

	if (!connection || (!grant->error && (*fd < 0 || wire_find(pool->wires, grant->id))))
		return -EBADMSG;
	table_remove(&pool->dials, &connection->node);
	if (grant->error == EACCES)
		give_up(connection, 403, "destination_denied", "cannot connect to",
			"the policy denies it");
	else if (grant->error == ENOBUFS)
		give_up(connection, 503, "too_many_connections", "cannot connect to",
			"the sandbox has its maximum of connections");
	else if (grant->error)
		give_up(connection, 502, "origin_unreachable", "cannot connect to",
			strerror(grant->error));
	else
		take_socket(connection, grant, fd_move(fd));
	return 0;
}

static bool is_still_good(struct connection *connection)
{
	bool was_verified = connection->assurance.verified;

	/* With no certificate yet, the new trust judges the one that comes. */
	if (!connection->wire || !connection->wire->ssl ||
	    (!was_verified && !SSL_get0_peer_certificates(connection->wire->ssl)))
		return true;
	/* A request on it may be carrying a secret on the strength of the old verdict. */
	return verify(connection) && connection->assurance.verified >= was_verified;
}

static void review_connections(struct http_pool *pool)
{
	static const char why[] = "its certificate is no longer trusted";

	/* Closing one connection fails its own requests, and closes no other. */
	for (struct connection *next, *each = TAILQ_FIRST(&pool->all); each; each = next) {
		next = TAILQ_NEXT(each, all_link);
		if (is_still_good(each))
			continue;
		if (each->client.codec) {
			connection_close(each, why);
		} else {
			wire_abort(each->wire);
			on_handshake_failed(each, why);
		}
	}
}

void http_pool_set_trust(struct http_pool *pool, struct trust *trust)
{
	bool same = pool->trust && trust_equal(pool->trust, trust);

	trust_free(pool->trust);
	pool->trust = trust;
	if (same)
		return;
	TABLE_FOREACH(node, &pool->origins)
		SSL_SESSION_free(MOVE(CONTAINER_OF(node, struct origin, node)->session));
	review_connections(pool);
}

struct http_pool *http_pool_new(struct wire_set *wires)
{
	struct http_pool *pool = NEW(struct http_pool);

	pool->wires = wires;
	pool->expiry = must(evtimer_new(wires->base, on_expiry, pool));
	TAILQ_INIT(&pool->all);
	TAILQ_INIT(&pool->idle);
	TAILQ_INIT(&pool->dormant);
	return pool;
}
