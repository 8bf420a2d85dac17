/* Answers that policyd has allowed and pinned, so that giving one again needs no verdict. */
#pragma once

#include <sys/queue.h>

#include "common/table.h"
#include "dnsd/answer.h"
#include "proto/base.pb-c.h"

/* Past this, the answers that were used least recently go. */
#define CACHE_BYTES_MAX (2 << 20)

/* Everything that a verdict depends on. Has no padding, so it is hashed as bytes. */
struct cache_key {
	Protocol protocol;
	struct addr server;
	struct question question;
};

/* Hears how often an answer was given again: in cache_report, or before the answer goes. */
typedef void cache_report_fn(void *arg, const struct question *question, uint32_t hits);

struct cache {
	struct table entries;
	TAILQ_HEAD(, cache_entry) by_use;
	TAILQ_HEAD(, cache_entry) unreported;
	size_t bytes;
	cache_report_fn *report;
	void *arg;
};

void cache_init(struct cache *cache, cache_report_fn *report, void *arg);
void cache_clear(struct cache *cache);

/* Takes the content of `answer`, whose TTL runs from `since_ms`, in place of any earlier one. */
void cache_put(struct cache *cache, const struct cache_key *key, struct answer *answer,
	       int64_t since_ms);

/* The answer, valid until the next call, and the whole seconds that it has left; or NULL. */
const struct answer *cache_get(struct cache *cache, const struct cache_key *key, int64_t now,
			       uint32_t *ttl);

void cache_report(struct cache *cache);
