/*
 * The two documents of posternd.json. Neither function changes its input, reads a file, prints
 * or exits. On failure *error is the place and the fix, which the caller frees.
 */
#pragma once

#include <jansson.h>

/* Returns a sealed Policy, or -EINVAL. A floor states its defaults, and may set "audit". */
int document_compile_floor(const json_t *floor, char **error);

/* Returns 0 or -EINVAL. The defaults may hold no secret's value. */
int document_check_defaults(const json_t *defaults, char **error);

/* For defaults that passed: tls.intercept_ca's "cert_path" or "key_path", to free; or NULL. */
char *document_defaults_ca(const json_t *defaults, const char *key);
