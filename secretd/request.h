/* The filter that sends a request to a chosen connection with its values in. */
#pragma once

#include "common/http/proxy.h"
#include "secretd/lease.h"

/* A body of declared length is gathered, to learn its new length, up to this size. */
#define REQUEST_BODY_MAX (16 << 20)
/* For all gathered bodies together. Past it, a further request gets a 503. */
#define REQUEST_BODIES_MAX (256 << 20)

/* `exchange` and `lease` last until the filter is closed. */
struct http_filter *request_filter_new(struct http_exchange *exchange, struct lease *lease,
				       const struct http_assurance *assurance);
