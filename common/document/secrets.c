/* Secrets, without their values. */
#include <ctype.h>
#include <strings.h>

#include "common/document/build.h"

#define VARIABLE_MAX 128
#define PLACEHOLDER_RANDOM_BYTES 16

static bool is_variable(const char *text)
{
	for (const char *c = text; *c; c++)
		if (!isalnum((uint8_t)*c) && *c != '_')
			return false;
	return *text && !isdigit((uint8_t)*text) && strlen(text) <= VARIABLE_MAX;
}

static HostPattern *parse_secret_host(struct document *doc, const char *place, const json_t *json)
{
	const char *exact = text_at(json, "exact", NULL),
		   *wildcard = text_at(json, "wildcard", NULL);
	const char *text = wildcard ? wildcard : json_string_value(json);

	if (exact)
		return parse_name(doc, place, exact, HOST_PATTERN__KIND__EXACT);
	if (!wildcard && strcasecmp(text, "any") == 0)
		text = "*";
	return parse_pattern(doc, place, text, HOST_PATTERN__KIND__SUFFIX);
}

static HostPattern **parse_hosts(struct document *doc, const char *place, const json_t *list,
				 size_t *count)
{
	HostPattern **hosts = arena_alloc(&doc->arena, json_array_size(list) * sizeof(*hosts));

	for (*count = 0; *count < json_array_size(list); ++*count)
		hosts[*count] = parse_secret_host(doc, place, json_array_get(list, *count));
	return hosts;
}

static void take_scopes(const struct cursor *at, Secret *secret)
{
	const json_t *scopes = json_at(at->value, "injection"),
		     *headers = json_at(scopes, "headers");
	json_t *item;
	size_t i;

	secret->headers = json_is_array(headers) ? json_array_size(headers) > 0
						 : bool_at(scopes, "headers", true);
	json_array_foreach(headers, i, item) {
		char *name = document_copy(at->doc, json_string_value(item));

		if (!is_http_token(name))
			document_fail(at->doc,
				      "%s.injection.headers: %s is not the name of a header",
				      at->place, document_quote(at->doc, name));
		for (char *c = name; *c; c++)
			*c = tolower((uint8_t)*c);
		APPEND(at->doc, secret, header_names, name);
	}
	secret->basic_auth = bool_at(scopes, "basic_auth", true);
	secret->query_params = bool_at(scopes, "query_params", false);
	secret->body = bool_at(scopes, "body", false);
}

static void take_action(const struct cursor *at, Secret *secret)
{
	struct cursor common = document_find(at->doc, "secrets.on_violation");
	const json_t *own = json_at(at->value, "on_violation");
	const json_t *passthrough = json_at(own ? own : common.value, "passthrough");
	/* Toward the hosts that a passthrough leaves out, the common action holds. */
	const json_t *action = json_is_string(own) ? own : common.value;

	if (json_is_word(action, "block"))
		secret->on_violation = SECRET__ACTION__BLOCK;
	else if (json_is_word(action, "block-and-terminate"))
		secret->on_violation = SECRET__ACTION__BLOCK_AND_TERMINATE;
	secret->passthrough = parse_hosts(at->doc, own ? at->place : common.place, passthrough,
					  &secret->n_passthrough);
}

static Secret *parse_secret(const struct cursor *at)
{
	struct document *doc = at->doc;
	Secret *secret = MESSAGE(doc, secret);

	secret->variable = text_at(at->value, "env_var", "");
	secret->name = text_at(at->value, "ref", secret->variable);
	secret->placeholder = text_at(at->value, "placeholder", "");
	secret->origin = document_copy(doc, at->place);
	secret->layer = at->layer;
	secret->require_tls_identity = bool_at(at->value, "require_tls_identity", true);
	if (!is_variable(secret->variable))
		document_fail(doc, "%s: the variable's name must be letters, digits and '_'",
			      at->place);
	if (!*secret->name || (!*secret->placeholder && json_at(at->value, "placeholder")))
		document_fail(doc, "%s: placeholder and ref cannot be empty; leave them out",
			      at->place);
	document_within(doc, at->place, "bytes of placeholder", strlen(secret->placeholder),
			PLACEHOLDER_MAX);
	secret->hosts =
		parse_hosts(doc, at->place, json_at(at->value, "allowed_hosts"), &secret->n_hosts);
	take_scopes(at, secret);
	take_action(at, secret);
	return secret;
}

static char *placeholder_in(const Policy *policy, const char *variable)
{
	for (size_t i = 0; policy && i < policy->n_secrets; i++) {
		const Secret *secret = policy->secrets[i];

		if (*secret->placeholder && strcmp(secret->variable, variable) == 0)
			return secret->placeholder;
	}
	return NULL;
}

static char *new_placeholder(struct document *doc)
{
	AUTO_BUF struct buf text = { 0 };
	uint8_t random[PLACEHOLDER_RANDOM_BYTES];

	random_bytes(random, sizeof(random));
	buf_add_text(&text, "postern_");
	for (size_t i = 0; i < sizeof(random); i++)
		buf_printf(&text, "%02x", random[i]);
	return document_copy(doc, buf_text(&text));
}

static void choose_placeholder(struct document *doc, Policy *policy, size_t index,
			       const Policy *current)
{
	Secret *secret = policy->secrets[index];

	if (!*secret->placeholder) {
		const char *known = placeholder_in(policy, secret->variable);

		known = known ? known : placeholder_in(current, secret->variable);
		secret->placeholder = known ? document_copy(doc, known) : new_placeholder(doc);
	}
	for (size_t i = 0; i < index; i++) {
		const Secret *other = policy->secrets[i];

		if (!strcmp(other->variable, secret->variable) !=
		    !strcmp(other->placeholder, secret->placeholder))
			document_fail(
				doc,
				"%s: each variable needs one placeholder of its own; compare %s",
				secret->origin, other->origin);
	}
}

void build_secrets(struct document *doc, Policy *policy, const Policy *current)
{
	DOCUMENT_FOREACH(at, doc, "secrets.secrets")
	APPEND(doc, policy, secrets, parse_secret(&at));
	if (!document_within(doc, "secrets", "entries", policy->n_secrets, SECRETS_MAX))
		return;
	for (size_t i = 0; i < policy->n_secrets; i++)
		choose_placeholder(doc, policy, i, current);
}
