/* Distrusts the vault, which the sandbox's owner made. */
#include "secretd/keyring.h"

#include <errno.h>
#include <stdlib.h>

#include "common/http/head.h"

struct keyring *keyring_new(void)
{
	return keyring_hold(NEW(struct keyring));
}

struct keyring *keyring_hold(struct keyring *keyring)
{
	keyring->refs++;
	return keyring;
}

void keyring_release(struct keyring *keyring)
{
	if (!keyring || --keyring->refs)
		return;
	TABLE_FOREACH(node, &keyring->keys) {
		struct key *key = CONTAINER_OF(node, struct key, node);

		for (enum escape escape = 0; escape < ESCAPES; escape++) {
			locked_release(key->value[escape]);
			locked_release(key->previous[escape]);
		}
	}
	table_clear(&keyring->keys);
	matcher_free(keyring->values);
	placeholders_free(keyring->placeholders);
	arena_free(&keyring->arena);
	free(keyring);
}

const struct key *keyring_find(const struct keyring *keyring, const char *name)
{
	return TABLE_FIND(&keyring->keys, name, strlen(name), struct key, node);
}

/* Scrubbing lets go of whatever comes before one of these bytes, so no value may hold one. */
static bool is_value(struct reader text)
{
	return text.len && text.len <= KEY_VALUE_MAX && !memchr(text.data, '\r', text.len) &&
	       !memchr(text.data, '\n', text.len) && !memchr(text.data, '\0', text.len);
}

static void set_value(struct keyring *keyring, const char *name, struct reader text)
{
	struct key *key = (struct key *)keyring_find(keyring, name);

	if (!key) {
		key = arena_alloc(&keyring->arena, sizeof(*key));
		key->name = arena_copy(&keyring->arena, reader_of_text(name));
		table_add(&keyring->keys, &key->node, key->name, strlen(name));
	}
	struct locked *value = locked_hold(text);
	if (value == key->value[ESCAPE_NONE]) {
		locked_release(value);
		return;
	}
	locked_release(key->previous[ESCAPE_NONE]);
	key->previous[ESCAPE_NONE] = key->value[ESCAPE_NONE];
	key->value[ESCAPE_NONE] = value;
}

static void *take(UNUSED void *arg, size_t size)
{
	return xmalloc(size);
}

static void wipe(UNUSED void *arg, void *allocated)
{
	wipe_free(allocated);
}

int keyring_add_vault(struct keyring *keyring, struct reader packed)
{
	ProtobufCAllocator allocator = { take, wipe, NULL };
	Vault *vault = vault__unpack(&allocator, packed.len, packed.data);

	if (!vault)
		return -EBADMSG;
	for (size_t i = 0; i < vault->n_entries; i++) {
		const Vault__Entry *entry = vault->entries[i];
		struct reader text = reader_of(entry->value.data, entry->value.len);

		if (is_value(text))
			set_value(keyring, entry->name, text);
	}
	vault__free_unpacked(vault, &allocator);
	return 0;
}

static void inherit(struct key *key, const struct key *old)
{
	if (!old || key->previous[ESCAPE_NONE])
		return;
	const struct locked *previous = old->value[ESCAPE_NONE] == key->value[ESCAPE_NONE]
						? old->previous[ESCAPE_NONE]
						: old->value[ESCAPE_NONE];

	if (previous)
		key->previous[ESCAPE_NONE] = locked_hold(previous->text);
}

static void add_pattern(struct keyring *keyring, const struct key *key, enum escape escape,
			struct reader text, struct buf *patterns)
{
	struct spelling *spelling = arena_alloc(&keyring->arena, sizeof(*spelling));
	struct pattern pattern = { text, spelling };

	*spelling = (struct spelling){ .key = key, .escape = escape };
	buf_add(patterns, &pattern, sizeof(pattern));
}

/* Fills in the escapes of forms[ESCAPE_NONE], and lists those that differ. */
static void spell(struct keyring *keyring, struct key *key, struct locked **forms,
		  struct buf *patterns)
{
	struct reader raw = forms[ESCAPE_NONE]->text;
	struct reader trimmed = http_trim(raw);

	for (enum escape escape = 0; escape < ESCAPES; escape++) {
		AUTO_WIPE struct buf form = { 0 };
		bool repeated = false;

		escape_add(escape, raw, &form);
		if (escape != ESCAPE_NONE)
			forms[escape] = locked_hold(buf_reader(&form));
		for (enum escape earlier = 0; earlier < escape; earlier++)
			repeated |= forms[earlier] == forms[escape];
		if (!repeated)
			add_pattern(keyring, key, escape, forms[escape]->text, patterns);
		key->reach = MAX(key->reach, spelling_reach(raw.len, forms[escape]->text));
	}
	/* An origin strips the blanks around a header's value before it echoes it. */
	if (trimmed.len && trimmed.len < raw.len)
		add_pattern(keyring, key, ESCAPE_NONE, trimmed, patterns);
}

static Policy *copy_secrets(struct arena *arena, const Policy *settings)
{
	Policy part = POLICY__INIT;

	part.secrets = settings->secrets;
	part.n_secrets = settings->n_secrets;
	size_t len = policy__get_packed_size(&part);
	AUTO(free) uint8_t *packed = xmalloc(len);

	policy__pack(&part, packed);
	return must(arena_unpack(arena, &policy__descriptor, reader_of(packed, len), SIZE_MAX));
}

void keyring_seal(struct keyring *keyring, const Policy *settings, const struct keyring *before)
{
	AUTO_BUF struct buf patterns = { 0 };

	TABLE_FOREACH(node, &keyring->keys) {
		struct key *key = CONTAINER_OF(node, struct key, node);

		inherit(key, before ? keyring_find(before, key->name) : NULL);
		spell(keyring, key, key->value, &patterns);
		if (key->previous[ESCAPE_NONE])
			spell(keyring, key, key->previous, &patterns);
	}
	keyring->values = matcher_new((const struct pattern *)patterns.data,
				      patterns.len / sizeof(struct pattern));
	keyring->settings = copy_secrets(&keyring->arena, settings);
	keyring->placeholders = placeholders_new(keyring->settings);
	keyring->by_secret =
		arena_alloc(&keyring->arena, settings->n_secrets * sizeof(*keyring->by_secret));
	for (size_t i = 0; i < settings->n_secrets; i++)
		keyring->by_secret[i] = keyring_find(keyring, settings->secrets[i]->name);
}
