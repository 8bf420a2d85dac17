/* Going over every sandbox that the caller may see. */
#pragma once

#include "policyctl/client.h"

/* `client` is NULL for a sandbox whose monitor is dead. The visitor may MOVE it. */
typedef void sandbox_visitor(const char *name, struct client **client, void *arg);

void sandboxes_each(sandbox_visitor *visit, void *arg);
/* Leaves out, without connecting, those whose names are keys of `known`. */
void sandboxes_but(const json_t *known, sandbox_visitor *visit, void *arg);
/* Only that one, which must be there; or each, for NULL. */
void sandboxes_named(const char *name, sandbox_visitor *visit, void *arg);

/* client_describe, but NULL for one that does not answer, so that it cannot hide the others. */
const Description *sandbox_try_describe(struct client *client);
