/*
 * A bundle of trusted certificates, as PEM. Parsing a system's worth takes a megabyte, so on first
 * use it is only indexed by subject, and a certificate is parsed when a chain names it.
 */
#pragma once

#include <openssl/x509.h>

#include "common/buf.h"

/* Set `pem`, which is borrowed; the rest starts as zeros. What is no certificate is skipped. */
struct roots {
	struct reader pem;
	struct buf index;
	bool indexed;
};

/* Adds to `store` each root with this subject. */
void roots_offer(struct roots *roots, X509_NAME *subject, X509_STORE *store);
void roots_free(struct roots *roots);
