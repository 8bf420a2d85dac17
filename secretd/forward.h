/* Sends an allowed request to its origin through the filters that it needs. */
#pragma once

#include "common/http/proxy.h"
#include "secretd/keyring.h"

/* For http_proxy_ops.forward. `*current` is read at each use. */
void forward_request(struct http_exchange *exchange, struct keyring *const *current);
