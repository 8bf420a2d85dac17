/* The cache of finished answers. It has no timer: an old entry goes when it is next met. */
#include "dnsd/cache.h"

#include <stdlib.h>

struct cache_entry {
	struct table_node node;
	TAILQ_ENTRY(cache_entry) by_use;
	TAILQ_ENTRY(cache_entry) unreported; /* while it has hits */
	uint32_t hits;
	int64_t expires_ms;
	struct answer answer;
	struct cache_key key;
};

static size_t key_len(const struct cache_key *key)
{
	return offsetof(struct cache_key, question.name.text) + key->question.name.len;
}

static size_t entry_size(const struct cache_entry *entry)
{
	return sizeof(*entry) + entry->answer.records.capacity;
}

static struct cache_entry *entry_find(const struct cache *cache, const struct cache_key *key)
{
	return TABLE_FIND(&cache->entries, key, key_len(key), struct cache_entry, node);
}

static void entry_report(struct cache *cache, struct cache_entry *entry)
{
	cache->report(cache->arg, &entry->key.question, entry->hits);
	entry->hits = 0;
	TAILQ_REMOVE(&cache->unreported, entry, unreported);
}

static void entry_remove(struct cache *cache, struct cache_entry *entry)
{
	if (entry->hits)
		entry_report(cache, entry);
	table_remove(&cache->entries, &entry->node);
	TAILQ_REMOVE(&cache->by_use, entry, by_use);
	cache->bytes -= entry_size(entry);
	answer_free(&entry->answer);
	free(entry);
}

void cache_init(struct cache *cache, cache_report_fn *report, void *arg)
{
	*cache = (struct cache){ .report = report, .arg = arg };
	TAILQ_INIT(&cache->by_use);
	TAILQ_INIT(&cache->unreported);
}

void cache_clear(struct cache *cache)
{
	while (!TAILQ_EMPTY(&cache->by_use))
		entry_remove(cache, TAILQ_FIRST(&cache->by_use));
}

void cache_put(struct cache *cache, const struct cache_key *key, struct answer *answer,
	       int64_t since_ms)
{
	struct cache_entry *entry = entry_find(cache, key);

	if (entry)
		entry_remove(cache, entry);
	if (!answer->ttl)
		return;
	entry = NEW(struct cache_entry);
	entry->key = *key;
	entry->expires_ms = since_ms + (int64_t)answer->ttl * 1000;
	entry->answer = *answer;
	*answer = (struct answer){ 0 };
	table_add(&cache->entries, &entry->node, &entry->key, key_len(key));
	TAILQ_INSERT_TAIL(&cache->by_use, entry, by_use);
	cache->bytes += entry_size(entry);
	while (cache->bytes > CACHE_BYTES_MAX)
		entry_remove(cache, TAILQ_FIRST(&cache->by_use));
}

const struct answer *cache_get(struct cache *cache, const struct cache_key *key, int64_t now,
			       uint32_t *ttl)
{
	struct cache_entry *entry = entry_find(cache, key);

	if (!entry)
		return NULL;
	if (now >= entry->expires_ms) {
		entry_remove(cache, entry);
		return NULL;
	}
	TAILQ_REMOVE(&cache->by_use, entry, by_use);
	TAILQ_INSERT_TAIL(&cache->by_use, entry, by_use);
	if (!entry->hits++)
		TAILQ_INSERT_TAIL(&cache->unreported, entry, unreported);
	*ttl = (entry->expires_ms - now) / 1000;
	return &entry->answer;
}

void cache_report(struct cache *cache)
{
	while (!TAILQ_EMPTY(&cache->unreported))
		entry_report(cache, TAILQ_FIRST(&cache->unreported));
}
