/* The configured resolvers, asked in order through libunbound. */
#pragma once

#include <event2/event.h>

#include "dnsd/answer.h"

/* Queries that one resolver may have outstanding, abandoned ones included. */
#define RESOLVER_QUERIES_MAX 1024

struct resolvers;
struct resolution;

/* `timeout_ms` paces retries and fail-over; the deadline itself is the caller's to keep. */
struct resolvers *resolvers_new(struct event_base *base, const struct endpoint *endpoints,
				size_t count, uint32_t timeout_ms);
/* Its resolutions are freed first. Accepts NULL. */
void resolvers_free(struct resolvers *resolvers);

/* Whether resolvers_new would make the same again. Accepts NULL. */
bool resolvers_match(const struct resolvers *resolvers, const struct endpoint *endpoints,
		     size_t count, uint32_t timeout_ms);

/* Called at most once, from the loop. It may take the answer's content and free the resolution. */
typedef void resolution_fn(void *arg, struct answer *answer);

struct resolution *resolution_new(struct resolvers *resolvers, const struct question *question,
				  resolution_fn *done, void *arg);
/* Accepts NULL. */
void resolution_free(struct resolution *resolution);
