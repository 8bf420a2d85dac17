#include "common/tally.h"

#include <stdlib.h>

struct tally_entry *tally_add(struct tally *tally, struct reader key, uint64_t amount)
{
	struct tally_entry *entry =
		TABLE_FIND(&tally->table, key.data, key.len, struct tally_entry, node);

	if (!entry) {
		if (tally->table.count >= tally->max)
			return NULL;
		entry = xcalloc(1, sizeof(*entry) + key.len + 1);
		entry->len = key.len;
		memcpy(entry->key, key.data, key.len);
		table_add(&tally->table, &entry->node, entry->key, key.len);
	}
	entry->count += amount;
	return entry;
}

void tally_clear(struct tally *tally)
{
	TABLE_FOREACH(node, &tally->table)
		free(tally_entry(node));
	table_clear(&tally->table);
}
