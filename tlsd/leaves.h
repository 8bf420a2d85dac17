/* The certificates that tlsd shows the guest: one key of its own, and a cache of signed leaves. */
#pragma once

#include <openssl/ssl.h>
#include <sys/queue.h>

#include "common/table.h"
#include "proto/leaf.pb-c.h"

#define LEAF_CHAIN_MAX 8
#define LEAF_PUBLIC_KEY_SIZE 65

/* All zeros to begin with. The key is made on first need. */
struct leaves {
	SSL_CTX *context;
	EVP_PKEY *key;
	uint8_t public_key[LEAF_PUBLIC_KEY_SIZE];
	struct table by_subject;
	TAILQ_HEAD(, leaf) by_use; /* the least recent first */
	size_t capacity;
	uint32_t validity_hours;
};

/* Forgets every leaf if either has changed. */
void leaves_configure(struct leaves *leaves, size_t capacity, uint32_t validity_hours);

/* An uncompressed point, for SignLeaf. */
ProtobufCBinaryData leaves_public_key(struct leaves *leaves);

/*
 * `subject` is a name or an address as text, and `now` is the wall clock. Each returns the server's
 * side of a new connection: the first from the cache, or NULL if there is no leaf or it is due for
 * renewal; the second from a new leaf, which it keeps, or NULL if that is unusable.
 */
SSL *leaves_use(struct leaves *leaves, const char *subject, int64_t now);
SSL *leaves_add(struct leaves *leaves, const char *subject, const Leaf *message, int64_t now);
