/* The CA that signs a sandbox's leaves. A failure prints its cause and exits. */
#pragma once

#include "common/buf.h"

/* The caller frees the one and closes the other. */
struct authority {
	struct buf cert; /* PEM */
	int key_fd;	 /* sealed PEM; no other copy of the key is left */
};

/* A new P-256 CA, with `label` in its name. */
struct authority authority_create(const char *label);

/* Checks that the files hold a CA that is valid now, and its key. */
struct authority authority_load(const char *cert_path, const char *key_path);
