/* The layers of a document, and the ways to walk them. */
#include "common/document/document.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define MESSAGE_MAX 2048

static const struct {
	const char *path, *flag;
} flag_names[] = {
	{ "overrides", "policyctl allow or deny" },
	{ "net_profiles", "--net" },
	{ "secrets.secrets", "--secret" },
	{ "ports", "--publish" },
	{ "dns.nameservers", "--dns" },
	{ "tls.upstream_ca_cert", "--upstream-ca" },
	{ "interface.mtu", "--mtu" },
};

void document_free(struct document *doc)
{
	for (size_t i = 0; i < LAYER_COUNT; i++)
		json_decref(doc->layers[i].json);
	free(doc->error);
	buf_free(&doc->warnings);
	arena_free(&doc->arena);
	policy_free(doc->compiled);
	buf_free(&doc->packed);
	*doc = (struct document){ 0 };
}

void document_fail(struct document *doc, const char *format, ...)
{
	char text[MESSAGE_MAX];
	va_list arguments;

	if (doc->error)
		return;
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	doc->error = xstrdup(text);
}

void document_warn(struct document *doc, const char *format, ...)
{
	char text[MESSAGE_MAX];
	va_list arguments;

	if (++doc->n_warnings > WARNINGS_SHOWN_MAX)
		return;
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	buf_printf(&doc->warnings, "%s\n", text);
}

bool document_within(struct document *doc, const char *place, const char *unit, size_t count,
		     size_t max)
{
	if (count > max)
		document_fail(doc, "%s exceeds maximum %s: got %zu, max %zu", place, unit, count,
			      max);
	return count <= max;
}

json_t *json_at(const json_t *json, const char *path)
{
	size_t len = strcspn(path, ".");
	json_t *value = json_object_getn(json, path, len);

	return path[len] ? json_at(value, path + len + 1) : value;
}

void json_put(json_t *json, const char *path, json_t *value)
{
	size_t len = strcspn(path, ".");

	if (!path[len]) {
		json_object_set_new(json, path, value);
		return;
	}
	if (!json_object_getn(json, path, len))
		json_object_setn_new(json, path, len, json_object());
	json_put(json_object_getn(json, path, len), path + len + 1, value);
}

bool json_is_word(const json_t *json, const char *word)
{
	return json_is_string(json) && strcmp(json_string_value(json), word) == 0;
}

bool is_pem(const char *text)
{
	return strncmp(text, "-----BEGIN ", strlen("-----BEGIN ")) == 0;
}

static void name_place(struct cursor *at, bool in_list)
{
	const char *name = at->doc->layers[at->layer].name;

	if (at->layer == LAYER_FLAGS) {
		name = "--net-rule";
		for (size_t i = 0; i < COUNT(flag_names); i++)
			if (strcmp(at->path, flag_names[i].path) == 0)
				name = flag_names[i].flag;
		snprintf(at->place, sizeof(at->place), "%s", name);
		return;
	}
	/* Most people write the secrets as a plain list. */
	const char *path = strcmp(at->path, "secrets.secrets") == 0 ? "secrets" : at->path;
	if (in_list && at->doc->layers[at->layer].had_map && strcmp(path, "rules") == 0)
		snprintf(at->place, sizeof(at->place), "%.200s: rules.%.260s", name,
			 text_at(at->value, "name", MAPPED_RULE_PREFIX) +
				 strlen(MAPPED_RULE_PREFIX));
	else if (in_list)
		snprintf(at->place, sizeof(at->place), "%.400s: %s[%zu]", name, path, at->index);
	else
		snprintf(at->place, sizeof(at->place), "%.400s: %s", name, path);
}

struct cursor document_find(struct document *doc, const char *path)
{
	struct cursor at = { .doc = doc, .path = path };

	for (; at.layer < LAYER_COUNT; at.layer++) {
		at.value = json_at(doc->layers[at.layer].json, path);
		if (at.value) {
			name_place(&at, false);
			break;
		}
	}
	return at;
}

static bool is_replaced(const char *path)
{
	static const char *const paths[] = { "net_profiles", "dns.nameservers",
					     "tls.intercepted_ports", "interface.mac" };

	for (size_t i = 0; i < COUNT(paths); i++)
		if (strcmp(path, paths[i]) == 0)
			return true;
	return false;
}

struct cursor document_list(struct document *doc, const char *path)
{
	return (struct cursor){ .doc = doc, .path = path, .replacing = is_replaced(path) };
}

bool cursor_next(struct cursor *at)
{
	for (; at->layer < LAYER_COUNT && !at->doc->error; at->layer++, at->next = 0) {
		const json_t *list = json_at(at->doc->layers[at->layer].json, at->path);

		if (at->next < json_array_size(list)) {
			at->index = at->next++;
			at->value = json_array_get(list, at->index);
			name_place(at, true);
			return true;
		}
		if (at->replacing && at->next)
			break;
	}
	return false;
}

static json_t *merged(json_t *over, json_t *under, const char *path)
{
	if (!over || !under)
		return json_incref(over ? over : under);
	if (json_is_array(over) && !is_replaced(path)) {
		json_t *joined = json_copy(over);

		json_array_extend(joined, under);
		return joined;
	}
	if (!json_is_object(over))
		return json_incref(over);

	json_t *out = json_copy(under), *value;
	const char *key;
	json_object_foreach(over, key, value) {
		AUTO(free) char *inner = xasprintf("%s%s%s", path, *path ? "." : "", key);

		json_object_set_new(out, key, merged(value, json_object_get(under, key), inner));
	}
	return out;
}

json_t *document_request(const struct document *doc)
{
	json_t *request = merged(doc->layers[LAYER_FLAGS].json, doc->layers[LAYER_FILE].json, "");

	return request ? request : json_object();
}
