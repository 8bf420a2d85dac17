/* Takes secret values out of documents, variables and files. No message ever quotes one. */
#include <stdlib.h>

#include "common/document/shape.h"
#include "common/sealed.h"
#include "policyctl/loader.h"

#define SOURCE_FILE_MAX (SECRET_VALUE_MAX + sizeof("\r\n") - 1)

struct value *values_find(struct loader *loader, const char *name)
{
	for (size_t i = 0; i < loader->n_values; i++)
		if (strcmp(loader->values[i].name, name) == 0)
			return &loader->values[i];
	return NULL;
}

bool values_kept(const struct loader *loader, const char *name)
{
	for (size_t i = 0; i < loader->base->n_valued; i++)
		if (strcmp(loader->base->valued[i], name) == 0)
			return true;
	return false;
}

const char *load_trim_value(struct reader *text)
{
	if (text->len && text->data[text->len - 1] == '\n')
		text->len -= text->len > 1 && text->data[text->len - 2] == '\r' ? 2 : 1;
	if (!text->len)
		return "the value is empty";
	if (memchr(text->data, '\r', text->len) || memchr(text->data, '\n', text->len) ||
	    memchr(text->data, '\0', text->len))
		return "the value holds CR, LF or NUL; it must be one line";
	return NULL;
}

static json_t *checked_value(const struct cursor *at, struct reader text)
{
	const char *problem = load_trim_value(&text);

	if (problem)
		document_fail(at->doc, "%s: %s", at->place, problem);
	document_within(at->doc, at->place, "bytes of value", text.len, SECRET_VALUE_MAX);
	return json_stringn_nocheck((const char *)text.data, text.len);
}

/* NULL if it is not set and can be done without. */
static json_t *read_variable(struct loader *loader, const struct cursor *at, const char *variable)
{
	const char *text = getenv(variable);
	bool flag = at->layer == LAYER_FLAGS;

	strings_add(&loader->loaded->secret_variables, variable);
	if (text && *text)
		return checked_value(at, reader_of_text(text));
	if (text || !flag || !(loader->base->dry || values_kept(loader, variable)))
		document_fail(at->doc, "%s: the variable %.128s is %s; export the value in it",
			      at->place, variable, text ? "empty" : "not set");
	return NULL;
}

static json_t *read_source(struct loader *loader, const struct cursor *at, const json_t *source)
{
	bool file = json_is_word(json_at(source, "kind"), "file");
	const char *name = text_at(source, file ? "path" : "var", NULL);

	if (!name || !json_at(source, "kind") || json_object_size(source) != 2)
		document_fail(at->doc,
			      "%s: a source is {\"kind\": \"env\", \"var\": NAME} or "
			      "{\"kind\": \"file\", \"path\": PATH}",
			      at->place);
	else if (at->layer != LAYER_FLAGS && !loader->allow_sources)
		document_fail(at->doc,
			      "%s: it would read %s on this host; if you trust the document, add "
			      "--allow-sources",
			      at->place, document_quote(at->doc, name));
	if (!name || at->doc->error)
		return NULL;
	if (!file)
		return read_variable(loader, at, name);

	struct reader content = private_read(at->doc, at->place, name, SOURCE_FILE_MAX);
	json_t *value = checked_value(at, content);
	private_free(content, SOURCE_FILE_MAX);
	strings_add(&loader->loaded->secret_files, name);
	return value;
}

static json_t *take_inline(struct loader *loader, const struct cursor *at, const json_t *text)
{
	if (loader->files[at->layer])
		strings_add(&loader->loaded->secret_files, loader->files[at->layer]);
	return checked_value(at, reader_of(json_string_value(text), json_string_length(text)));
}

/* Takes `name`. */
static struct value *add_value(struct loader *loader, char *name, json_t *text)
{
	if (!document_within(loader->doc, "the policy", "secret values", loader->n_values + 1,
			     VAULT_VALUES_MAX))
		loader_check(loader);
	loader->values[loader->n_values] = (struct value){ name, json_incref(text), 0 };
	return &loader->values[loader->n_values++];
}

/* VARIABLE for its first value, then VARIABLE.2 and so on. */
static struct value *value_of_variable(struct loader *loader, const char *variable, json_t *text)
{
	for (unsigned n = 1;; n++) {
		AUTO(free)
		char *name = n == 1 ? xstrdup(variable) : xasprintf("%s.%u", variable, n);
		struct value *value = values_find(loader, name);

		if (!value)
			return add_value(loader, MOVE(name), text);
		if (json_equal(value->text, text))
			return value;
	}
}

static void extract_secret(struct loader *loader, const struct cursor *at)
{
	json_t *secret = at->value, *given = json_at(secret, "value");
	const json_t *source = json_at(secret, "source");
	const char *variable = text_at(secret, "env_var", "");
	json_auto_t *text = NULL;

	/* Beside a source, microsandbox writes an empty value. */
	if (json_string_length(given) && source)
		document_fail(at->doc, "%s: it has both a value and a source; keep one", at->place);
	else if (source)
		text = read_source(loader, at, source);
	else if (given)
		text = take_inline(loader, at, given);
	json_object_del(secret, "value");
	json_object_del(secret, "source");
	if (!text)
		return;
	struct value *value = value_of_variable(loader, text_at(secret, "ref", variable), text);
	value->layers |= 1U << at->layer;
	if (strcmp(value->name, variable) != 0)
		json_object_set_new(secret, "ref", json_string(value->name));
}

/* Under a name that no stored document can be using. */
static struct value *value_of_header(struct loader *loader, json_t *text, size_t first,
				     unsigned *last_number)
{
	for (size_t i = first; i < loader->n_values; i++)
		if (json_equal(loader->values[i].text, text))
			return &loader->values[i];
	for (;;) {
		AUTO(free) char *name = xasprintf("inject.%u", ++*last_number);

		if (!values_find(loader, name) && !values_kept(loader, name))
			return add_value(loader, MOVE(name), text);
	}
}

static void extract_headers(struct loader *loader)
{
	size_t first = loader->n_values, i;
	unsigned last_number = 0;
	json_t *inject;

	DOCUMENT_FOREACH(at, loader->doc, "rules")
	{
		json_array_foreach(json_at(at.value, "action.inject"), i, inject) {
			const json_t *secret = json_at(inject, "secret");

			if (json_object_size(secret) == 1 && json_at(secret, "ref"))
				continue;
			json_auto_t *text = json_is_string(secret)
						    ? take_inline(loader, &at, secret)
						    : read_source(loader, &at, secret);
			loader_check(loader);
			struct value *value = value_of_header(loader, text, first, &last_number);
			value->layers |= 1U << at.layer;
			json_object_set_new(inject, "secret",
					    json_pack("{ss}", "ref", value->name));
		}
	}
}

void values_extract(struct loader *loader)
{
	DOCUMENT_FOREACH(at, loader->doc, "secrets.secrets")
	extract_secret(loader, &at);
	extract_headers(loader);
}

void values_seal(struct loader *loader)
{
	AUTO_ARENA struct arena arena = { 0 };
	struct loaded *loaded = loader->loaded;
	Vault vault = VAULT__INIT;

	vault.entries = arena_alloc(&arena, loader->n_values * sizeof(*vault.entries));
	for (; vault.n_entries < loader->n_values; vault.n_entries++) {
		const struct value *value = &loader->values[vault.n_entries];
		Vault__Entry *entry = arena_alloc(&arena, sizeof(*entry));

		vault__entry__init(entry);
		entry->name = value->name;
		entry->value = (ProtobufCBinaryData){ json_string_length(value->text),
						      (uint8_t *)json_string_value(value->text) };
		vault.entries[vault.n_entries] = entry;
		strings_add(&loaded->vault_names, value->name);
	}
	loaded->vault_fd = vault.n_entries ? sealed_or_die(sealed_pack(&vault.base)) : -1;
	for (; loader->n_values; loader->n_values--) {
		free(loader->values[loader->n_values - 1].name);
		json_decref(loader->values[loader->n_values - 1].text);
	}
}
