/* What may stand where in a document, as tables. */
#pragma once

#include "common/document/document.h"

/* A value may be of any kind that has a field here. */
struct shape {
	const char *expected; /* for people */
	bool boolean;
	bool integer;
	json_int_t min, max;
	bool text; /* loses its outer blanks, and holds no control character */
	bool verbatim;
	const char *const *words;
	const struct shape *items;
	size_t max_items; /* 0: bounded elsewhere */
	const struct key *keys;
	bool one_key;
	const struct shape *values; /* of an object with any keys */
};

struct key {
	const char *name;
	const struct shape *shape; /* NULL: ignored with a warning */
	bool required;
	const char *alias;
};

extern const struct shape policy_shape;

/* A copy in one spelling and without nulls; after an error, anything or NULL. */
json_t *shape_conform(struct document *doc, const char *name, const struct shape *shape,
		      const json_t *json);

/* Whichever of a NULL-terminated list is spelt most like `text`. */
const char *nearest_word(const char *text, const char *const *words);
/* Any text, quoted, shortened and inert on a terminal. */
const char *document_quote(struct document *doc, const char *text);
