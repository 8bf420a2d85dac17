/* Reads one layer and brings it into one form. Distrusts the text: it may be of any size or depth.
 */
#include <ctype.h>
#include <stdlib.h>

#include "common/document/shape.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* Jansson builds the whole tree, at a hundred times the size of its text at worst. */
static bool is_of_bounded_size(struct document *doc, const char *name, struct reader text)
{
	size_t depth = 0, deepest = 0, n_values = 1, n_containers = 0;
	bool quoted = false;

	for (size_t i = 0; i < text.len; i++) {
		uint8_t c = text.data[i];

		if (c == '"') {
			quoted = !quoted;
		} else if (quoted) {
			i += c == '\\';
		} else if (c == '[' || c == '{') {
			n_containers++;
			depth++;
			deepest = MAX(deepest, depth);
		} else {
			depth -= depth && (c == ']' || c == '}');
			n_values += c == ',';
		}
	}
	return document_within(doc, name, "depth", deepest, DOCUMENT_DEPTH_MAX) &&
	       document_within(doc, name, "lists and objects", n_containers,
			       DOCUMENT_CONTAINERS_MAX) &&
	       document_within(doc, name, "values", n_values, DOCUMENT_VALUES_MAX);
}

static void fail_on_syntax(struct document *doc, const char *name, json_error_t *error)
{
	enum json_error_code code = json_error_code(error);
	char *near = strstr(error->text, " near '");

	/* Jansson quotes the text at fault, which could be a secret. */
	if (near && code != json_error_duplicate_key)
		*near = '\0';
	for (char *c = error->text; *c; c++)
		*c = isprint((uint8_t)*c) ? *c : '?';
	document_fail(doc, "%s: line %d, column %d: %s; %s", name, error->line, error->column,
		      code == json_error_null_character ? "a string holds NUL" : error->text,
		      code == json_error_duplicate_key ? "keep one"
						       : "a policy is one object in strict JSON");
}

void document_parse_layer(struct document *doc, enum layer layer, const char *name,
			  struct reader text)
{
	struct reader rest = text;
	json_error_t error;

	if (reader_equals(reader_take(&rest, strlen(BYTE_ORDER_MARK)), BYTE_ORDER_MARK))
		text = rest;
	if (doc->error || !document_within(doc, name, "bytes", text.len, DOCUMENT_BYTES_MAX) ||
	    !is_of_bounded_size(doc, name, text))
		return;
	json_auto_t *json =
		json_loadb((const char *)text.data, text.len, JSON_REJECT_DUPLICATES, &error);
	if (json)
		document_set_layer(doc, layer, name, json);
	else
		fail_on_syntax(doc, name, &error);
}

static json_t *rule_of_transforms(const char *host, const json_t *transforms)
{
	json_t *inject = json_array(), *transform, *value;
	const char *header;
	size_t i;

	json_array_foreach(transforms, i, transform)
		json_object_foreach(json_at(transform, "transform.headers"), header, value)
			json_array_append_new(
				inject, json_pack("{ss sO}", "header", header, "secret", value));
	return json_pack("{s:s+ s:{ss ss} s:{sb so}}", "name", MAPPED_RULE_PREFIX, host, "match",
			 "scheme", "https", "host", host, "action", "allow", true, "inject",
			 inject);
}

/* Exact names, then the narrower wildcards. */
static int compare_hosts(const void *one, const void *other)
{
	const char *a = *(const char *const *)one, *b = *(const char *const *)other;
	bool wild_a = strchr(a, '*'), wild_b = strchr(b, '*');

	if (wild_a != wild_b)
		return wild_a - wild_b;
	if (wild_a && strlen(a) != strlen(b))
		return strlen(a) < strlen(b) ? 1 : -1;
	return strcmp(a, b);
}

static json_t *rules_of_map(json_t *map)
{
	AUTO(free) const char **hosts = xcalloc(json_object_size(map) + 1, sizeof(*hosts));
	json_t *rules = json_array();
	size_t count = 0;

	for (void *at = json_object_iter(map); at; at = json_object_iter_next(map, at))
		hosts[count++] = json_object_iter_key(at);
	qsort(hosts, count, sizeof(*hosts), compare_hosts);
	for (size_t i = 0; i < count; i++)
		json_array_append_new(rules,
				      rule_of_transforms(hosts[i], json_object_get(map, hosts[i])));
	return rules;
}

void document_set_layer(struct document *doc, enum layer layer, const char *name,
			const json_t *json)
{
	if (doc->error)
		return;
	json_auto_t *out = shape_conform(doc, name, &policy_shape, json);
	json_t *secrets = json_object_get(out, "secrets"), *rules = json_object_get(out, "rules");

	if (!doc->error && json_is_object(rules)) {
		json_auto_t *listed = json_pack("{so}", "rules", rules_of_map(rules));
		json_auto_t *checked = shape_conform(doc, name, &policy_shape, listed);

		json_object_update(out, checked);
		doc->layers[layer].had_map = true;
	}
	if (doc->error)
		return;
	if (json_is_array(secrets))
		json_object_set_new(out, "secrets", json_pack("{sO}", "secrets", secrets));
	json_decref(doc->layers[layer].json);
	doc->layers[layer].json = json_incref(out);
	doc->layers[layer].name = arena_copy(&doc->arena, reader_of_text(name));
}
