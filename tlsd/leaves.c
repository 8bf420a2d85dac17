#include "tlsd/leaves.h"

#include <openssl/ec_key.h>
#include <openssl/err.h>
#include <stdlib.h>
#include <string.h>

/* Leaves are backdated an hour, so a smaller step of the clock leaves them valid. */
#define CLOCK_SLACK_S 600

struct leaf {
	char *subject;
	struct table_node node;
	TAILQ_ENTRY(leaf) link;
	int64_t signed_at, renew_at;
	CRYPTO_BUFFER *chain[LEAF_CHAIN_MAX];
	size_t n_chain;
};

static int choose_protocol(UNUSED SSL *ssl, const uint8_t **out, uint8_t *out_len,
			   const uint8_t *offered, unsigned offered_len, UNUSED void *arg)
{
	static const uint8_t ours[] = "\x02h2\x08http/1.1\x08http/1.0\x03"
				      "dot";

	if (SSL_select_next_proto((uint8_t **)out, out_len, ours, sizeof(ours) - 1, offered,
				  offered_len) != OPENSSL_NPN_NEGOTIATED)
		return SSL_TLSEXT_ERR_NOACK;
	return SSL_TLSEXT_ERR_OK;
}

static void make_key(struct leaves *leaves)
{
	EC_KEY *key = must(EC_KEY_new_by_curve_name(NID_X9_62_prime256v1));

	leaves->key = must(EVP_PKEY_new());
	if (!EC_KEY_generate_key(key) || !EVP_PKEY_assign_EC_KEY(leaves->key, key) ||
	    !EC_POINT_point2oct(EC_KEY_get0_group(key), EC_KEY_get0_public_key(key),
				POINT_CONVERSION_UNCOMPRESSED, leaves->public_key,
				sizeof(leaves->public_key), NULL))
		die("cannot make a key");
	leaves->context = must(SSL_CTX_new(TLS_with_buffers_method()));
	SSL_CTX_set_min_proto_version(leaves->context, TLS1_2_VERSION);
	SSL_CTX_set_alpn_select_cb(leaves->context, choose_protocol, NULL);
	/* Sessions resume by ticket, which costs no memory here. */
	SSL_CTX_set_session_cache_mode(leaves->context, SSL_SESS_CACHE_OFF);
}

ProtobufCBinaryData leaves_public_key(struct leaves *leaves)
{
	if (!leaves->key)
		make_key(leaves);
	return (ProtobufCBinaryData){ sizeof(leaves->public_key), leaves->public_key };
}

static void forget(struct leaves *leaves, struct leaf *leaf)
{
	if (!leaf)
		return;
	table_remove(&leaves->by_subject, &leaf->node);
	TAILQ_REMOVE(&leaves->by_use, leaf, link);
	for (size_t i = 0; i < leaf->n_chain; i++)
		CRYPTO_BUFFER_free(leaf->chain[i]);
	free(leaf->subject);
	free(leaf);
}

static void shrink(struct leaves *leaves, size_t count)
{
	while (leaves->by_subject.count > count)
		forget(leaves, TAILQ_FIRST(&leaves->by_use));
}

void leaves_configure(struct leaves *leaves, size_t capacity, uint32_t validity_hours)
{
	if (leaves->by_subject.count && capacity == leaves->capacity &&
	    validity_hours == leaves->validity_hours)
		return;
	shrink(leaves, 0);
	TAILQ_INIT(&leaves->by_use);
	leaves->capacity = capacity;
	leaves->validity_hours = validity_hours;
}

static struct leaf *find(const struct leaves *leaves, const char *subject)
{
	return TABLE_FIND(&leaves->by_subject, subject, strlen(subject), struct leaf, node);
}

static SSL *accept_with(struct leaves *leaves, const struct leaf *leaf)
{
	SSL *ssl = must(SSL_new(leaves->context));

	SSL_set_accept_state(ssl);
	SSL_set_shed_handshake_config(ssl, 1);
	if (SSL_set_chain_and_key(ssl, leaf->chain, leaf->n_chain, leaves->key, NULL))
		return ssl;
	ERR_clear_error();
	SSL_free(ssl);
	return NULL;
}

SSL *leaves_use(struct leaves *leaves, const char *subject, int64_t now)
{
	struct leaf *leaf = find(leaves, subject);

	if (!leaf || now >= leaf->renew_at || now < leaf->signed_at - CLOCK_SLACK_S)
		return NULL;
	TAILQ_REMOVE(&leaves->by_use, leaf, link);
	TAILQ_INSERT_TAIL(&leaves->by_use, leaf, link);
	return accept_with(leaves, leaf);
}

SSL *leaves_add(struct leaves *leaves, const char *subject, const Leaf *message, int64_t now)
{
	if (!leaves->key || !message->n_chain || message->n_chain > LEAF_CHAIN_MAX)
		return NULL;
	struct leaf *leaf = NEW(struct leaf);

	forget(leaves, find(leaves, subject));
	leaf->subject = xstrdup(subject);
	leaf->signed_at = now;
	/* Half way, so that a guest whose clock runs ahead never sees one expire. */
	leaf->renew_at = now / 2 + message->not_after / 2;
	for (const ProtobufCBinaryData *der = message->chain; leaf->n_chain < message->n_chain;
	     der++)
		leaf->chain[leaf->n_chain++] = must(CRYPTO_BUFFER_new(der->data, der->len, NULL));
	table_add(&leaves->by_subject, &leaf->node, leaf->subject, strlen(subject));
	TAILQ_INSERT_TAIL(&leaves->by_use, leaf, link);

	SSL *ssl = accept_with(leaves, leaf);
	if (!ssl)
		forget(leaves, leaf);
	shrink(leaves, leaves->capacity);
	return ssl;
}
