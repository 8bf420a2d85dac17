/* Which origins' certificates are good, under one policy's `tls` keys and the system's roots. */
#pragma once

#include <openssl/ssl.h>

#include "common/addr.h"
#include "common/hostname.h"
#include "proto/policy.pb-c.h"

struct trust;

/* In the subject of every leaf that secretd signs. */
#define TRUST_OWN_ORGANISATION "Postern interception"

/*
 * Borrows `settings`, maps `system_roots`, and copies `own_ca`, the sandbox's CA as PEM. Returns 0
 * or a negative errno.
 */
int trust_new(const TlsSettings *settings, int system_roots, struct reader own_ca,
	      struct trust **out);
void trust_free(struct trust *trust);

/* Whether the two would judge every certificate alike. */
bool trust_equal(const struct trust *a, const struct trust *b);

/* Whether a connection to this name may be used only if it verifies. */
bool trust_is_required(const struct trust *trust, const struct hostname *name);

/*
 * Checks the peer's chain for `name`, or for `addr` if that is empty. Returns NULL if it is good,
 * and otherwise a static phrase.
 */
const char *trust_verify(struct trust *trust, const SSL *ssl, const struct hostname *name,
			 const struct addr *addr);
