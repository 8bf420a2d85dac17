/* Checks JSON against a shape. Distrusts it, and never quotes a value that could be a secret. */
#include "common/document/shape.h"

#include <ctype.h>

#define QUOTED_MAX 300
#define SPELLING_MAX 64
#define KEYS_MAX 32

struct walk {
	struct document *doc;
	struct buf place;
	size_t root_len;
};

static json_t *conform(struct walk *walk, const struct shape *shape, const json_t *json);

const char *document_quote(struct document *doc, const char *text)
{
	AUTO_BUF struct buf quoted = { 0 };

	buf_add_json(&quoted, reader_of(text, strnlen(text, QUOTED_MAX)));
	return arena_copy(&doc->arena, buf_reader(&quoted));
}

/* In lower case, without '_' and '-'. */
static size_t fold(const char *text, char out[SPELLING_MAX])
{
	size_t len = 0;

	for (; *text && len < SPELLING_MAX - 1; text++)
		if (*text != '_' && *text != '-')
			out[len++] = tolower((uint8_t)*text);
	out[len] = '\0';
	return len;
}

static size_t edit_distance(const char *one, const char *other)
{
	char a[SPELLING_MAX], b[SPELLING_MAX];
	size_t len_a = fold(one, a), len_b = fold(other, b), row[SPELLING_MAX];

	for (size_t j = 0; j <= len_b; j++)
		row[j] = j;
	for (size_t i = 0; i < len_a; i++) {
		size_t diagonal = row[0]++;

		for (size_t j = 0; j < len_b; j++) {
			size_t replaced = diagonal + (a[i] != b[j]);

			diagonal = row[j + 1];
			row[j + 1] = MIN(replaced, MIN(row[j], diagonal) + 1);
		}
	}
	return row[len_b];
}

const char *nearest_word(const char *text, const char *const *words)
{
	const char *nearest = *words;

	for (; *words; words++)
		if (edit_distance(text, *words) < edit_distance(text, nearest))
			nearest = *words;
	return nearest;
}

static const char *listed(struct document *doc, const char *const *words)
{
	AUTO_BUF struct buf list = { 0 };

	for (; *words; words++)
		buf_printf(&list, "%s%s", list.len ? ", " : "", *words);
	return arena_copy(&doc->arena, buf_reader(&list));
}

/* Returns what to set place.len back to. */
static size_t enter_key(struct walk *walk, const char *key)
{
	size_t len = walk->place.len;

	buf_add_text(&walk->place, len == walk->root_len ? ": " : ".");
	for (const char *c = key; *c && c < key + QUOTED_MAX; c++)
		buf_add(&walk->place, isprint((uint8_t)*c) ? c : "?", 1);
	return len;
}

static json_t *mistyped(struct walk *walk, const struct shape *shape, const char *found)
{
	const char *place = buf_text(&walk->place);

	if (shape->expected)
		document_fail(walk->doc, "%s: expected %s, not %s", place, shape->expected, found);
	else if (shape->words)
		document_fail(walk->doc, "%s: expected one of %s, not %s", place,
			      listed(walk->doc, shape->words), found);
	else if (shape->integer)
		document_fail(walk->doc, "%s: expected a whole number from %lld to %lld, not %s",
			      place, shape->min, shape->max, found);
	else
		document_fail(walk->doc, "%s: expected %s, not %s", place,
			      shape->items ? "a list" : "an object", found);
	return NULL;
}

static json_t *conform_word(struct walk *walk, const struct shape *shape, const char *text)
{
	char folded[SPELLING_MAX], word[SPELLING_MAX];

	fold(text, folded);
	for (const char *const *at = shape->words; *at; at++) {
		fold(*at, word);
		if (strcmp(folded, word) == 0)
			return json_string(*at);
	}
	return mistyped(walk, shape, document_quote(walk->doc, text));
}

static json_t *conform_string(struct walk *walk, const struct shape *shape, const json_t *json)
{
	const char *text = json_string_value(json);
	size_t len = json_string_length(json);

	if (shape->verbatim)
		return json_incref((json_t *)json);
	for (; len && isspace((uint8_t)*text); len--)
		text++;
	while (len && isspace((uint8_t)text[len - 1]))
		len--;
	for (size_t i = 0; i < len; i++)
		if (iscntrl((uint8_t)text[i]))
			return mistyped(walk, shape, "text with a control character");
	json_auto_t *trimmed = len == json_string_length(json) ? json_incref((json_t *)json)
							       : json_stringn(text, len);
	return shape->words ? conform_word(walk, shape, json_string_value(trimmed))
			    : json_incref(trimmed);
}

/* Some tools write 443 as 443.0. A double holds every number that a shape allows. */
static json_t *conform_number(struct walk *walk, const struct shape *shape, double number)
{
	if (!shape->integer || number < shape->min || number > shape->max ||
	    number != (json_int_t)number)
		return mistyped(walk, shape, "this number");
	return json_integer((json_int_t)number);
}

static json_t *conform_list(struct walk *walk, const struct shape *shape, const json_t *json)
{
	json_t *out = json_array();
	size_t len = walk->place.len;

	if (shape->max_items)
		document_within(walk->doc, buf_text(&walk->place), "entries", json_array_size(json),
				shape->max_items);
	for (size_t i = 0; i < json_array_size(json) && !walk->doc->error; i++) {
		buf_add_text(&walk->place, "[");
		buf_add_decimal(&walk->place, i);
		buf_add_text(&walk->place, "]");
		json_array_append_new(out, conform(walk, shape->items, json_array_get(json, i)));
		walk->place.len = len;
	}
	return out;
}

/* Whether `text` is `name` in snake_case or camelCase. */
static bool spells(const char *text, const char *name)
{
	if (strcmp(text, name) == 0)
		return true;
	for (; *name; name++, text++)
		if (*text != (*name == '_' ? toupper(*++name) : *name))
			return false;
	return !*text;
}

static const struct key *find_key(struct walk *walk, const struct key *keys, const char *text)
{
	const char *names[KEYS_MAX] = { keys->name };

	for (size_t i = 0; keys[i].name; i++) {
		if (spells(text, keys[i].name) || (keys[i].alias && spells(text, keys[i].alias)))
			return &keys[i];
		names[i] = keys[i].name;
	}
	document_fail(walk->doc, "%s: unknown key; did you mean \"%s\"? The keys here are %s",
		      buf_text(&walk->place), nearest_word(text, names), listed(walk->doc, names));
	return NULL;
}

static void add_members(struct walk *walk, const struct shape *shape, const json_t *json,
			json_t *out);

static void add_member(struct walk *walk, const struct shape *shape, const char *text,
		       const json_t *value, json_t *out)
{
	const struct key any = { .name = text, .shape = shape->values };
	const struct key *key = shape->keys ? find_key(walk, shape->keys, text) : &any;

	if (!key || json_is_null(value))
		return;
	if (!key->shape)
		document_warn(walk->doc, "%s has no effect in Postern", buf_text(&walk->place));
	else if (json_object_get(out, key->name))
		document_fail(walk->doc, "%s: \"%s\" is given twice; keep one",
			      buf_text(&walk->place), key->name);
	else if (key->shape == shape && json_is_object(value))
		add_members(walk, shape, value, out);
	else
		json_object_set_new(out, key->name, conform(walk, key->shape, value));
}

/* An object with the shape of its parent, as `network` has, adds to that parent. */
static void add_members(struct walk *walk, const struct shape *shape, const json_t *json,
			json_t *out)
{
	const char *text;
	json_t *value;

	json_object_foreach((json_t *)json, text, value) {
		size_t len = enter_key(walk, text);

		add_member(walk, shape, text, value, out);
		walk->place.len = len;
		if (walk->doc->error)
			break;
	}
}

static json_t *conform_object(struct walk *walk, const struct shape *shape, const json_t *json)
{
	json_t *out = json_object();

	add_members(walk, shape, json, out);
	for (const struct key *key = shape->keys; key && key->name; key++)
		if (key->required && !json_object_get(out, key->name))
			document_fail(walk->doc, "%s: \"%s\" is missing; add it",
				      buf_text(&walk->place), key->name);
	if (shape->one_key && json_object_size(out) != 1)
		mistyped(walk, shape, json_object_size(out) ? "several keys" : "an empty object");
	return out;
}

static json_t *conform(struct walk *walk, const struct shape *shape, const json_t *json)
{
	switch (json_typeof(json)) {
	case JSON_OBJECT:
		return shape->keys || shape->values ? conform_object(walk, shape, json)
						    : mistyped(walk, shape, "an object");
	case JSON_ARRAY:
		return shape->items ? conform_list(walk, shape, json)
				    : mistyped(walk, shape, "a list");
	case JSON_STRING:
		return shape->text || shape->verbatim || shape->words
			       ? conform_string(walk, shape, json)
			       : mistyped(walk, shape, "a string");
	case JSON_INTEGER:
	case JSON_REAL:
		return conform_number(walk, shape, json_number_value(json));
	case JSON_NULL:
		return mistyped(walk, shape, "null");
	default:
		return shape->boolean ? json_boolean(json_is_true(json))
				      : mistyped(walk, shape, "true or false");
	}
}

json_t *shape_conform(struct document *doc, const char *name, const struct shape *shape,
		      const json_t *json)
{
	struct walk walk = { .doc = doc, .root_len = strlen(name) };

	buf_add_text(&walk.place, name);
	json_t *out = conform(&walk, shape, json);
	buf_free(&walk.place);
	return out;
}
