#include "policyctl/run/environment.h"

#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "common/sealed.h"
#include "policyctl/bundle.h"
#include "policyctl/policyctl.h"
#include "policyctl/run/view.h"

/* A shorter value would turn up in other text by chance, so only a whole variable counts. */
#define EMBEDDED_VALUE_MIN 8
#define PROXY_SUFFIX "_proxy"

/* They would point at what is hidden. */
static const char *const removed[] = { "SSH_AUTH_SOCK", "SSH_AGENT_PID", "GPG_AGENT_INFO",
				       "DBUS_SESSION_BUS_ADDRESS", "TMUX" };

static const char *placeholder_for(const Policy *policy, const char *name)
{
	for (size_t i = 0; i < policy->n_secrets; i++)
		if (strcmp(policy->secrets[i]->name, name) == 0)
			return policy->secrets[i]->placeholder;
	return NULL;
}

/* The longest value that `text` starts with: one may be a prefix of another. */
static const Vault__Entry *value_at(const Vault *vault, const char *text, bool whole_variable)
{
	const Vault__Entry *best = NULL;

	for (size_t i = 0; i < vault->n_entries; i++) {
		ProtobufCBinaryData value = vault->entries[i]->value;

		if (value.len > (best ? best->value.len : 0) && value.data[0] == (uint8_t)*text &&
		    strncmp(text, (const char *)value.data, value.len) == 0 &&
		    (value.len >= EMBEDDED_VALUE_MIN || (whole_variable && !text[value.len])))
			best = vault->entries[i];
	}
	return best;
}

/* A copy with placeholders for values; NULL if it holds a value that has none. */
static char *disguise(const Policy *policy, const Vault *vault, const char *text, bool variable)
{
	AUTO_BUF struct buf out = { 0 };

	for (const char *at = text; *at;) {
		const Vault__Entry *entry = value_at(vault, at, variable && at == text);

		if (!entry) {
			buf_add(&out, at++, 1);
			continue;
		}
		const char *placeholder = placeholder_for(policy, entry->name);
		if (!placeholder)
			return NULL;
		buf_add_text(&out, placeholder);
		at += entry->value.len;
	}
	return xstrdup(buf_text(&out));
}

static void disguise_arguments(const Policy *policy, const Vault *vault, char **argv)
{
	for (int i = 0; argv[i]; i++) {
		char *safe = disguise(policy, vault, argv[i], false);

		if (!safe)
			usage_error("argument %d of the command holds a secret; leave it out", i);
		if (strcmp(safe, argv[i]) != 0)
			say("argument %d of the command held a secret, and has its placeholder "
			    "instead",
			    i);
		argv[i] = safe;
	}
}

static void set(const char *name, const char *value)
{
	if (setenv(name, value, 1))
		die("cannot set %s: %m", name);
}

static bool names_a_proxy(const char *name)
{
	size_t len = strlen(name);

	return len >= strlen(PROXY_SUFFIX) &&
	       strcasecmp(name + len - strlen(PROXY_SUFFIX), PROXY_SUFFIX) == 0;
}

static void disguise_variables(const Policy *policy, const Vault *vault)
{
	char **callers = environ;

	environ = NULL;
	for (; callers && *callers; callers++) {
		size_t len = strcspn(*callers, "=");
		AUTO(free) char *name = must(strndup(*callers, len));

		if (!len || !(*callers)[len] || names_a_proxy(name))
			continue;
		AUTO(free) char *safe = disguise(policy, vault, *callers + len + 1, true);
		if (safe)
			set(name, safe);
	}
}

static void disguise_all(const struct loaded *loaded, char **argv)
{
	AUTO_ARENA struct arena arena = { 0 };
	struct reader packed = reader_of("", 0);
	int err = loaded->vault_fd < 0 ? 0 : sealed_map(loaded->vault_fd, SIZE_MAX, &packed);
	const Vault *vault =
		err ? NULL : arena_unpack(&arena, &vault__descriptor, packed, SIZE_MAX);

	if (!vault)
		die("cannot read the secrets back");
	disguise_arguments(loaded->policy, vault, argv);
	disguise_variables(loaded->policy, vault);
	sealed_unmap(&packed);
}

/* Java takes the last of two settings. */
static void name_trust_store(void)
{
	const char *given = getenv("JAVA_TOOL_OPTIONS");
	AUTO(free)
	char *options = xasprintf("%s%s-Djavax.net.ssl.trustStore=" VIEW_TRUST_STORE, given ?: "",
				  given ? " " : "");

	set("JAVA_TOOL_OPTIONS", options);
}

void environment_prepare(const struct loaded *loaded, char **argv)
{
	const Policy *policy = loaded->policy;

	for (size_t i = 0; i < loaded->secret_variables.count; i++)
		unsetenv(loaded->secret_variables.items[i]);
	for (size_t i = 0; i < COUNT(removed); i++)
		unsetenv(removed[i]);
	disguise_all(loaded, argv);
	for (size_t i = 0; i < policy->n_secrets; i++)
		set(policy->secrets[i]->variable, policy->secrets[i]->placeholder);
	for (const char *const *name = bundle_variables; *name; name++)
		set(*name, VIEW_BUNDLE);
	name_trust_store();
}
