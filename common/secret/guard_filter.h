/* guard.h as a filter: it blocks the request with a 403, and reports the violation. */
#pragma once

#include "common/http/proxy.h"
#include "common/secret/placeholders.h"

/* `*current` is read at each use, so that a request may outlive a policy. */
struct http_filter *guard_filter_new(struct http_exchange *exchange,
				     struct placeholders *const *current);
