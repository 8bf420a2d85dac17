/*
 * An intrusive hash table over byte keys. The hash is keyed at random, so a guest that chooses
 * the keys cannot choose the collisions.
 */
#pragma once

#include "common/util.h"

/* A member of the stored structure. The key is borrowed, usually from that structure. */
struct table_node {
	struct table_node *next;
	const void *key;
	uint32_t key_len;
	uint32_t hash;
};

/* All zeros is an empty table. It owns no node, and holds no memory while it is empty. */
struct table {
	struct table_node **buckets;
	size_t n_buckets;
	size_t count;
};

/* The key must not be in the table already. */
void table_add(struct table *table, struct table_node *node, const void *key, size_t key_len);
void table_remove(struct table *table, struct table_node *node);
struct table_node *table_find(const struct table *table, const void *key, size_t key_len);

/* Forgets every node at once. */
void table_clear(struct table *table);

/* The node after `node`, in no particular order; the first for NULL. */
struct table_node *table_next(const struct table *table, const struct table_node *node);

/* The structure whose `member` has that key, or NULL. */
#define TABLE_FIND(table, key, key_len, type, member)                                              \
	({                                                                                         \
		struct table_node *found_ = table_find(table, key, key_len);                       \
		found_ ? CONTAINER_OF(found_, type, member) : NULL;                                \
	})

/* The body may remove `node`, but no other, and may add none. */
#define TABLE_FOREACH(node, table)                                                                 \
	for (struct table_node * node##_next, *(node) = table_next(table, NULL);                   \
	     (node) && (node##_next = table_next(table, node), true); (node) = node##_next)
