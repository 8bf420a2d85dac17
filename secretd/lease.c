#include "secretd/lease.h"

#include <stdlib.h>

#include "common/http/head.h"

/* Basic credentials differ with the user's name, so each request has a matcher of its own. */
struct credentials {
	struct arena arena;
	struct buf patterns;
	struct matcher *matcher;
};

static void loans_free(struct loans *loans)
{
	keyring_release(loans->keyring);
	buf_free(&loans->list);
	loans->keyring = NULL;
}

static void lend(struct lease *lease, const Secret *secret, const struct key *key)
{
	struct loan loan = { secret, key };

	buf_add(&lease->now.list, &loan, sizeof(loan));
	if (key)
		lease->reach = MAX(lease->reach, key->reach);
}

/* An injection may refer to a secret whose own hosts are others. */
static const Secret *secret_with(const struct keyring *keyring, const struct key *key)
{
	for (size_t i = 0; i < keyring->settings->n_secrets; i++)
		if (keyring->by_secret[i] == key)
			return keyring->settings->secrets[i];
	return NULL;
}

/* Rules also inject plain settings, and scrubbing one of those would garble every reply. */
static const struct key *key_to_scrub(const struct keyring *keyring, const Injection *injection)
{
	static const char settings[] =
		"accept,accept-encoding,accept-language,content-type,user-agent";
	const struct key *key = keyring_find(keyring, injection->secret);
	bool is_setting = key && key->value[ESCAPE_NONE]->text.len < LEASE_INJECTED_MIN;

	for (struct reader list = HTTP_TEXT(settings); list.len;)
		is_setting |=
			http_same_text(http_list_next(&list), reader_of_text(injection->header));
	return is_setting && !secret_with(keyring, key) ? NULL : key;
}

void lease_renew(struct lease *lease)
{
	struct keyring *keyring = *lease->current;

	if (lease->now.keyring == keyring)
		return;
	if (lease->spent && !lease->sent.keyring)
		lease->sent = lease->now;
	else
		loans_free(&lease->now);
	lease->now = (struct loans){ .keyring = keyring_hold(keyring) };
	for (size_t i = 0; i < keyring->settings->n_secrets; i++) {
		const Secret *secret = keyring->settings->secrets[i];

		if (host_patterns_match(secret->hosts, secret->n_hosts, lease->host))
			lend(lease, secret, keyring->by_secret[i]);
	}
	for (size_t i = 0; i < lease->decision->n_inject; i++)
		lend(lease, NULL, key_to_scrub(keyring, lease->decision->inject[i]));
}

void lease_init(struct lease *lease, struct keyring *const *current, const struct hostname *host,
		const struct request_decision *decision)
{
	*lease = (struct lease){ .current = current, .host = host, .decision = decision };
	lease_renew(lease);
}

static void credentials_free(struct credentials *credentials)
{
	if (!credentials)
		return;
	const struct pattern *patterns = (const struct pattern *)credentials->patterns.data;

	for (size_t i = 0; i < credentials->patterns.len / sizeof(*patterns); i++)
		explicit_bzero((void *)patterns[i].text.data, patterns[i].text.len);
	matcher_free(credentials->matcher);
	buf_free(&credentials->patterns);
	arena_free(&credentials->arena);
	free(credentials);
}

void lease_free(struct lease *lease)
{
	loans_free(&lease->now);
	loans_free(&lease->sent);
	credentials_free(MOVE(lease->credentials));
}

static struct reader keep(struct arena *arena, struct reader text)
{
	return reader_of(arena_copy(arena, text), text.len);
}

static void add_spellings(struct credentials *credentials, struct reader sent, struct reader wrote)
{
	/* Base64 is the same in the other escapes. */
	static const enum escape escapes[] = { ESCAPE_NONE, ESCAPE_PERCENT, ESCAPE_JSON_SLASH };

	for (size_t i = 0; i < COUNT(escapes); i++) {
		AUTO_WIPE struct buf form = { 0 };

		escape_add(escapes[i], sent, &form);
		if (i && form.len == sent.len)
			continue;
		struct spelling *spelling = arena_alloc(&credentials->arena, sizeof(*spelling));
		struct pattern pattern = { keep(&credentials->arena, buf_reader(&form)), spelling };

		*spelling = (struct spelling){ .escape = escapes[i], .stand_in = wrote };
		buf_add(&credentials->patterns, &pattern, sizeof(pattern));
	}
}

void lease_add_credentials(struct lease *lease, struct reader sent, struct reader wrote)
{
	struct credentials *credentials = lease->credentials ?: NEW(struct credentials);

	lease->credentials = credentials;
	lease->reach = MAX(lease->reach, spelling_reach(sent.len, sent));
	wrote = keep(&credentials->arena, wrote);
	add_spellings(credentials, sent, wrote);
	if (sent.data[sent.len - 1] == '=') {
		while (sent.data[sent.len - 1] == '=')
			sent.len--;
		add_spellings(credentials, sent, wrote);
	}
	matcher_free(credentials->matcher);
	credentials->matcher = matcher_new((const struct pattern *)credentials->patterns.data,
					   credentials->patterns.len / sizeof(struct pattern));
}

void lease_find(const struct lease *lease, struct reader text, struct buf *found)
{
	matcher_find(lease->now.keyring->values, text, found);
	if (lease->sent.keyring)
		matcher_find(lease->sent.keyring->values, text, found);
	if (lease->credentials)
		matcher_find(lease->credentials->matcher, text, found);
}

static const struct loan *loan_of(const struct loans *loans, const struct key *key)
{
	const struct loan *list = (const struct loan *)loans->list.data;

	for (size_t i = 0; i < loans->list.len / sizeof(*list); i++)
		if (list[i].key == key)
			return &list[i];
	return NULL;
}

static const char *placeholder_of(const struct keyring *keyring, const struct loan *loan)
{
	const Secret *secret = loan->secret ?: secret_with(keyring, loan->key);

	return secret ? secret->placeholder : LEASE_STAND_IN;
}

bool lease_stand_in(const struct lease *lease, const struct match *match, struct reader *text,
		    enum escape *escape)
{
	const struct spelling *spelling = match->pattern->owner;
	const struct loans *const both[] = { &lease->now, &lease->sent };

	*escape = spelling->escape;
	*text = spelling->stand_in;
	for (size_t i = 0; spelling->key && i < COUNT(both); i++) {
		const struct loan *loan = loan_of(both[i], spelling->key);

		if (loan) {
			*text = reader_of_text(placeholder_of(both[i]->keyring, loan));
			return true;
		}
	}
	return !spelling->key;
}
