#include "common/table.h"

#include <stdlib.h>
#include <string.h>

#define TABLE_MIN_BUCKETS 16

static uint64_t rotate(uint64_t word, unsigned bits)
{
	return word << bits | word >> (64 - bits);
}

static inline void sip_round(uint64_t v[4])
{
	v[0] += v[1];
	v[2] += v[3];
	v[1] = rotate(v[1], 13) ^ v[0];
	v[3] = rotate(v[3], 16) ^ v[2];
	v[0] = rotate(v[0], 32) + v[3];
	v[2] += v[1];
	v[1] = rotate(v[1], 17) ^ v[2];
	v[3] = rotate(v[3], 21) ^ v[0];
	v[2] = rotate(v[2], 32);
}

static inline void sip_absorb(uint64_t v[4], uint64_t word)
{
	v[3] ^= word;
	sip_round(v);
	v[0] ^= word;
}

static uint64_t seed[4];

/* Before main, so that no jail has to allow getrandom for it. */
__attribute__((constructor)) static void choose_seed(void)
{
	random_bytes(seed, sizeof(seed));
}

/* SipHash-1-3 from a random state. */
static uint32_t hash_of(const uint8_t *key, size_t len)
{
	uint64_t v[4] = { seed[0], seed[1], seed[2], seed[3] };
	uint64_t last = (uint64_t)len << 56;

	for (uint64_t word; len >= sizeof(word); key += sizeof(word), len -= sizeof(word)) {
		memcpy(&word, key, sizeof(word));
		sip_absorb(v, word);
	}
	for (size_t i = 0; i < len; i++)
		last |= (uint64_t)key[i] << 8 * i;
	sip_absorb(v, last);
	v[2] ^= 0xff;
	for (int i = 0; i < 3; i++)
		sip_round(v);
	return v[0] ^ v[1] ^ v[2] ^ v[3];
}

static struct table_node **bucket_of(const struct table *table, uint32_t hash)
{
	return &table->buckets[hash & (table->n_buckets - 1)];
}

static void link_node(struct table *table, struct table_node *node)
{
	struct table_node **bucket = bucket_of(table, node->hash);

	node->next = *bucket;
	*bucket = node;
}

static void grow(struct table *table)
{
	struct table old = *table;

	table->n_buckets = MAX(2 * old.n_buckets, TABLE_MIN_BUCKETS);
	table->buckets = xcalloc(table->n_buckets, sizeof(*table->buckets));
	TABLE_FOREACH(node, &old)
		link_node(table, node);
	free(old.buckets);
}

void table_add(struct table *table, struct table_node *node, const void *key, size_t key_len)
{
	if (table->count == table->n_buckets)
		grow(table);
	*node = (struct table_node){ .key = key,
				     .key_len = key_len,
				     .hash = hash_of(key, key_len) };
	link_node(table, node);
	table->count++;
}

void table_remove(struct table *table, struct table_node *node)
{
	struct table_node **link = bucket_of(table, node->hash);

	while (*link != node)
		link = &(*link)->next;
	*link = node->next;
	if (--table->count == 0)
		table_clear(table);
}

struct table_node *table_find(const struct table *table, const void *key, size_t key_len)
{
	if (!table->count)
		return NULL;
	uint32_t hash = hash_of(key, key_len);
	struct table_node *node = *bucket_of(table, hash);
	while (node && (node->hash != hash || node->key_len != key_len ||
			memcmp(node->key, key, key_len) != 0))
		node = node->next;
	return node;
}

void table_clear(struct table *table)
{
	free(table->buckets);
	*table = (struct table){ 0 };
}

struct table_node *table_next(const struct table *table, const struct table_node *node)
{
	if (node && node->next)
		return node->next;
	size_t first = node ? (size_t)(bucket_of(table, node->hash) - table->buckets) + 1 : 0;
	for (size_t i = first; i < table->n_buckets; i++)
		if (table->buckets[i])
			return table->buckets[i];
	return NULL;
}
