/* The sandbox's CA, which signs the leaves that tlsd shows the guest. */
#pragma once

#include <openssl/x509.h>

#include "common/addr.h"
#include "common/hostname.h"
#include "secretd/locked.h"

/* For guests whose clocks are behind. */
#define ISSUER_BACKDATE_S 3600
#define ISSUER_CHAIN_MAX 8

/* All zeros to begin with. */
struct issuer {
	struct locked *key; /* PEM. It is parsed for each signature, and the copy wiped */
	X509 *certs[ISSUER_CHAIN_MAX]; /* the CA's, then those above it */
	size_t n_certs;
};

struct leaf_order {
	struct hostname name; /* if it is empty, the leaf names the address */
	struct addr address;
	struct reader public_key; /* an uncompressed P-256 point */
	int64_t now, lifetime;	  /* in seconds */
};

struct leaf_chain {
	ProtobufCBinaryData certs[1 + ISSUER_CHAIN_MAX]; /* DER, without a self-signed root */
	size_t count;
	int64_t not_after;
};

/* Each takes PEM; the key comes first. They return NULL, or a phrase that says what is wrong. */
const char *issuer_set_key(struct issuer *issuer, struct reader pem);
const char *issuer_set_certs(struct issuer *issuer, struct reader pem);
void issuer_free(struct issuer *issuer);

/* Returns NULL, or a phrase and an empty chain. */
const char *issuer_sign(const struct issuer *issuer, const struct leaf_order *order,
			struct leaf_chain *out);
void leaf_chain_free(struct leaf_chain *chain);
