/* The order of the steps that load a policy, and the rules that only an update has. */
#include <malloc.h>
#include <stdlib.h>

#include "common/policy/shadow.h"
#include "common/sealed.h"
#include "policyctl/loader.h"
#include "policyctl/policyctl.h"

void loader_check(const struct loader *loader)
{
	if (loader->doc->error)
		usage_error("%s", loader->doc->error);
}

int sealed_or_die(int fd)
{
	if (fd < 0)
		die("cannot seal the policy: %s", strerror(-fd));
	return fd;
}

void strings_add(struct strings *strings, const char *text)
{
	for (size_t i = strings->count; i--;)
		if (strcmp(strings->items[i], text) == 0)
			return;
	strings->items = xreallocarray(strings->items, strings->count + 1, sizeof(*strings->items));
	strings->items[strings->count++] = xstrdup(text);
}

static void strings_free(struct strings *strings)
{
	for (size_t i = 0; i < strings->count; i++)
		free(strings->items[i]);
	free(strings->items);
}

/* Any string that Jansson has held may be a secret's value. */
static void wipe_and_free(void *memory)
{
	if (memory)
		explicit_bzero(memory, malloc_usable_size(memory));
	free(memory);
}

static void read_layer(struct loader *loader, enum layer layer, const char *flag)
{
	const char *path = loader->files[layer];

	if (!path)
		return;
	struct reader text = private_read(loader->doc, flag, path, DOCUMENT_BYTES_MAX);
	document_parse_layer(loader->doc, layer, path, text);
	private_free(text, DOCUMENT_BYTES_MAX);
	strings_add(&loader->loaded->policy_files, path);
}

static void read_layers(struct loader *loader, const struct load_flags *flags)
{
	const struct load_base *base = loader->base;
	struct document *doc = loader->doc;
	json_auto_t *given = flags_to_json(loader, flags);

	if (loader->current && loader->files[LAYER_TEMPLATE])
		document_fail(doc, "--template: the one given to add applies again; leave it out");
	document_set_layer(doc, LAYER_FLAGS, "the command line", given);
	read_layer(loader, LAYER_FILE, "--policy");
	read_layer(loader, LAYER_TEMPLATE, "--template");
	if (base->first_rule)
		document_parse_layer(doc, LAYER_FILE, "the sandbox's policy", base->document);
	if (base->template.len)
		document_parse_layer(doc, LAYER_TEMPLATE, "the template", base->template);
	if (base->defaults.len)
		document_parse_layer(doc, LAYER_DEFAULTS, "defaults", base->defaults);
	loader_check(loader);
}

static const char *after_action(const char *token)
{
	return token + strcspn(token, ":@");
}

/* The rule is about to stand first, so an earlier allow or deny of the same says nothing. */
static void drop_repeated_override(struct loader *loader)
{
	json_t *overrides = json_at(loader->doc->layers[LAYER_FILE].json, "overrides");
	const char *subject = after_action(loader->base->first_rule);

	for (size_t i = json_array_size(overrides); i--;)
		if (strcmp(after_action(json_string_value(json_array_get(overrides, i))),
			   subject) == 0)
			json_array_remove(overrides, i);
}

/* The link and the CA were made when the sandbox was, so an update may only repeat their keys. */
static void keep_fixed_key(struct loader *loader, const json_t *stored, const char *path)
{
	struct document *doc = loader->doc;
	struct cursor given = document_find(doc, path);
	json_auto_t *mtu = json_integer(MTU_DEFAULT);
	json_t *own = json_at(stored, path), *before = own;

	for (enum layer layer = LAYER_TEMPLATE; layer < LAYER_COUNT && !before; layer++)
		before = json_at(doc->layers[layer].json, path);
	if (!before && strcmp(path, "interface.mtu") == 0)
		before = mtu;
	if (given.layer <= LAYER_FILE && !json_equal(given.value, before))
		document_fail(doc, "%s cannot change while the sandbox exists; leave it out",
			      given.place);
	if (own)
		json_put(doc->layers[LAYER_FLAGS].json, path, json_incref(own));
}

static void keep_fixed_keys(struct loader *loader)
{
	static const char *const paths[] = {
		"interface.mac",
		"interface.mtu",
		"interface.ipv4_address",
		"interface.ipv4_pool",
		"interface.ipv6_address",
		"interface.ipv6_pool",
		"tls.intercept_ca.cert_path",
		"tls.intercept_ca.key_path",
	};
	struct reader text = loader->base->document;
	json_auto_t *stored = json_loadb((const char *)text.data, text.len, 0, NULL);

	for (size_t i = 0; i < COUNT(paths); i++)
		keep_fixed_key(loader, stored, paths[i]);
}

static bool is_open_now(const struct loader *loader)
{
	AUTO(policy_free) struct policy *current = NULL;

	return !policy_compile(loader->base->policy, reader_of("", 0), &current) &&
	       policy_is_open(current);
}

static void refuse_opening_by_omission(struct loader *loader)
{
	if (policy_is_open(loader->doc->compiled) && !policy_opens_by_rule(loader->doc->compiled) &&
	    !document_opens_outright(loader->doc) && !is_open_now(loader))
		document_fail(
			loader->doc,
			"the internet is closed now, and this policy opens it by leaving a key "
			"out; add \"allow_internet_access\": true or --net public if you mean "
			"that, and \"allow_internet_access\": false if not");
}

/* Takes the reference. */
static int seal_document(struct loader *loader, json_t *json)
{
	AUTO(free) char *text = json ? must(json_dumps(json, JSON_INDENT(2))) : xstrdup("");

	if (strlen(text) >= DOCUMENT_BYTES_MAX) {
		free(text);
		text = must(json_dumps(json, JSON_COMPACT));
	}
	size_t len = strlen(text);
	if (len)
		text[len++] = '\n';
	json_decref(json);
	document_within(loader->doc, "with its flags and certificates, the policy", "bytes", len,
			DOCUMENT_BYTES_MAX);
	return sealed_or_die(sealed_create("document", reader_of(text, len)));
}

static void seal(struct loader *loader)
{
	struct loaded *loaded = loader->loaded;
	struct document *doc = loader->doc;

	loaded->policy_fd =
		sealed_or_die(sealed_create(policy__descriptor.name, buf_reader(&doc->packed)));
	loaded->document_fd = seal_document(loader, document_request(doc));
	loaded->template_fd = seal_document(loader, json_incref(doc->layers[LAYER_TEMPLATE].json));
	values_seal(loader);
}

static void print_warnings(struct document *doc)
{
	for (const char *line = buf_text(&doc->warnings); *line; line = strchr(line, '\n') + 1)
		say("warning: %.*s", (int)strcspn(line, "\n"), line);
	if (doc->n_warnings > WARNINGS_SHOWN_MAX)
		say("warning: and %zu more", doc->n_warnings - WARNINGS_SHOWN_MAX);
}

static void build(struct loader *loader)
{
	struct loaded *loaded = loader->loaded;
	struct document *doc = loader->doc;
	bool replacing = loader->current && !loader->base->first_rule;

	if (loader->base->first_rule)
		drop_repeated_override(loader);
	values_extract(loader);
	embed_files(loader);
	if (!loader->base->dry)
		resolve_nameservers(loader);
	if (replacing)
		keep_fixed_keys(loader);
	loaded->policy = document_build(doc, loader->current);
	loader_check(loader);
	grants_check(loader, loaded->policy);
	if (replacing)
		refuse_opening_by_omission(loader);
	loaded->enabled = !json_is_false(document_find(doc, "enabled").value);
	/* The operator's CA is posternd's to open. */
	if (document_find(doc, "tls.intercept_ca").layer == LAYER_DEFAULTS)
		return;
	loaded->ca_cert_path =
		json_string_value(document_find(doc, "tls.intercept_ca.cert_path").value);
	loaded->ca_key_path =
		json_string_value(document_find(doc, "tls.intercept_ca.key_path").value);
}

struct loaded *load_policy(struct load_flags *flags, const struct load_base *base)
{
	AUTO_ARENA struct arena arena = { 0 };
	AUTO(free) struct loader *loader = NEW(struct loader);
	struct loaded *loaded = NEW(struct loaded);

	json_set_alloc_funcs(xmalloc, wipe_and_free);
	if (base->policy.len)
		loader->current = arena_unpack(&arena, &policy__descriptor, base->policy,
					       POLICY_UNPACKED_MAX);
	if (base->policy.len && !loader->current)
		die("the sandbox's policy is malformed");
	loader->base = base;
	loader->loaded = loaded;
	loader->doc = loaded->document = NEW(struct document);
	read_layers(loader, flags);
	free(flags->list);
	*flags = (struct load_flags){ 0 };
	build(loader);
	seal(loader);
	loader_check(loader);
	print_warnings(loader->doc);
	return loaded;
}

void loaded_free(struct loaded *loaded)
{
	if (!loaded)
		return;
	fd_close(&loaded->policy_fd);
	fd_close(&loaded->document_fd);
	fd_close(&loaded->template_fd);
	fd_close(&loaded->vault_fd);
	strings_free(&loaded->vault_names);
	strings_free(&loaded->used_names);
	strings_free(&loaded->secret_files);
	strings_free(&loaded->secret_variables);
	strings_free(&loaded->policy_files);
	document_free(loaded->document);
	free(loaded->document);
	free(loaded);
}

Interface *load_interface(struct loaded *loaded, uint32_t slot, bool ipv4, bool ipv6)
{
	Interface *interface = document_interface(loaded->document, slot, ipv4, ipv6);

	if (!interface)
		usage_error("%s", loaded->document->error);
	return interface;
}
