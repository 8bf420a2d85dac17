/* Distrusts the text that it scans, which is the guest's. */
#include "common/secret/placeholders.h"

#include <stdlib.h>

#include "common/arena.h"

static void add_secret(struct placeholders *set, const Policy *settings, const Secret *secret)
{
	struct placeholder *entry = set->all;

	while (entry < set->all + set->count && !reader_equals(entry->text, secret->placeholder))
		entry++;
	if (entry == set->all + set->count) {
		size_t sharers = 0;

		for (size_t i = 0; i < settings->n_secrets; i++)
			sharers += !strcmp(settings->secrets[i]->placeholder, secret->placeholder);
		entry->text = reader_of_text(secret->placeholder);
		entry->secrets = arena_alloc(set->arena, sharers * sizeof(*entry->secrets));
		entry->index = set->count++;
	}
	entry->secrets[entry->n_secrets++] = secret;
}

static void add_patterns(struct placeholders *set, const struct placeholder *entry,
			 struct buf *patterns)
{
	for (enum escape escape = ESCAPE_NONE; escape < ESCAPE_XML; escape++) {
		AUTO_BUF struct buf form = { 0 };

		escape_add(escape, entry->text, &form);
		if (escape != ESCAPE_NONE && form.len == entry->text.len)
			continue;
		struct pattern pattern = {
			.text = reader_of(arena_copy(set->arena, buf_reader(&form)), form.len),
			.owner = entry,
		};
		buf_add(patterns, &pattern, sizeof(pattern));
	}
	for (size_t i = 0; i < entry->text.len; i++)
		set->alphabet[entry->text.data[i]] = true;
	set->shortest = MIN(set->shortest, entry->text.len);
}

struct placeholders *placeholders_new(const Policy *settings)
{
	struct placeholders *set = NEW(struct placeholders);
	AUTO_BUF struct buf patterns = { 0 };

	set->arena = NEW(struct arena);
	set->all = arena_alloc(set->arena, settings->n_secrets * sizeof(*set->all));
	set->shortest = SIZE_MAX;
	for (size_t i = 0; i < settings->n_secrets; i++)
		if (*settings->secrets[i]->placeholder)
			add_secret(set, settings, settings->secrets[i]);
	for (size_t i = 0; i < set->count; i++)
		add_patterns(set, &set->all[i], &patterns);
	set->matcher = matcher_new((const struct pattern *)patterns.data,
				   patterns.len / sizeof(struct pattern));
	return set;
}

void placeholders_free(struct placeholders *set)
{
	if (!set)
		return;
	matcher_free(set->matcher);
	arena_free(set->arena);
	free(set->arena);
	free(set);
}

/* Returns how much of `text` is settled. */
static size_t scan(const struct placeholders *set, struct reader text, bool last,
		   placeholder_fn *visit, void *arg)
{
	AUTO_BUF struct buf found = { 0 };
	size_t settled = last ? text.len : matcher_partial(set->matcher, text, 0);
	size_t done = 0;

	matcher_find(set->matcher, text, &found);
	for (size_t i = 0, count = matches_sort(&found); i < count; i++) {
		const struct match *match = (const struct match *)found.data + i;
		size_t len = match->pattern->text.len;

		if (match->start < done || match->start >= settled)
			continue;
		visit(arg, reader_of(text.data + done, match->start - done), NULL);
		visit(arg, reader_of(text.data + match->start, len), match->pattern->owner);
		done = match->start + len;
		if (done > settled)
			settled = matcher_partial(set->matcher, text, done);
	}
	if (settled > done)
		visit(arg, reader_of(text.data + done, settled - done), NULL);
	return settled;
}

void placeholders_scan(const struct placeholders *set, struct buf *held, struct reader piece,
		       bool last, placeholder_fn *visit, void *arg)
{
	AUTO_BUF struct buf joined = *held;

	*held = (struct buf){ 0 };
	if (joined.len) {
		buf_add(&joined, piece.data, piece.len);
		piece = buf_reader(&joined);
	}
	reader_take(&piece, scan(set, piece, last, visit, arg));
	buf_add(held, piece.data, piece.len);
}
