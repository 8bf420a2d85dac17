/* Published ports, which policyctl binds with its caller's own rights. */
#pragma once

#include "policyctl/client.h"

/* Binds each of the policy's ports that is not among `have` and sends PutPort. A busy one exits. */
void ports_send(struct client *client, const Policy *policy, PublishedPort *const *have,
		size_t n_have);
