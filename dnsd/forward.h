/* One exchange with a resolver that the guest picked. The guest does its own retrying. */
#pragma once

#include <event2/event.h>

#include "common/addr.h"
#include "common/reader.h"
#include "proto/base.pb-c.h"

struct forward;

/* Called once, from the loop, with an empty reply on failure. It frees the exchange. */
typedef void forward_fn(void *arg, struct reader reply);

/* `query` has passed query_parse. Returns NULL if policyd gives no socket. */
struct forward *forward_new(struct event_base *base, Protocol protocol, const struct addr *server,
			    struct reader query, forward_fn *done, void *arg);
/* Accepts NULL. */
void forward_free(struct forward *forward);
