/* What tells one published port from another: the host's side of it. */
#pragma once

#include "common/addr.h"
#include "proto/policy.pb-c.h"

struct published {
	Protocol protocol;
	struct endpoint host;
};

/* Accepts NULL. Returns 0 or -EBADMSG. */
int published_from_wire(const PublishedPort *port, struct published *out);

/* The entry for that socket, or NULL. */
const PublishedPort *published_find(PublishedPort *const *ports, size_t count,
				    const struct published *key);
