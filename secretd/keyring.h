/* One generation's secrets: their values, their settings, and a matcher for the values. */
#pragma once

#include "common/arena.h"
#include "common/secret/placeholders.h"
#include "secretd/locked.h"

/* Above what policyctl accepts; it keeps every escaped form within LOCKED_TEXT_MAX. */
#define KEY_VALUE_MAX (128 * 1024)

/* One entry of the vault. */
struct key {
	const char *name;
	struct locked *value[ESCAPES];	  /* in each escape */
	struct locked *previous[ESCAPES]; /* NULLs if there was none */
	size_t reach;			  /* of either; see spelling_reach */
	struct table_node node;
};

/* The owner of a pattern in a matcher of values. */
struct spelling {
	const struct key *key;
	enum escape escape;
	struct reader stand_in; /* what the guest gets instead, if there is no key to say */
};

/* Never changes once it is sealed. A request keeps the one that it needs. */
struct keyring {
	size_t refs;
	struct arena arena;
	struct table keys;
	Policy *settings;	      /* only the secrets */
	const struct key **by_secret; /* for each of those; NULL if it has no value */
	struct placeholders *placeholders;
	struct matcher *values;
};

struct keyring *keyring_new(void);
struct keyring *keyring_hold(struct keyring *keyring);
/* Accepts NULL. */
void keyring_release(struct keyring *keyring);

/*
 * Takes in a packed Vault, whose values supersede earlier ones. A value that is empty, too long
 * or holds CR, LF or NUL is left out, so that inserting it fails. Returns 0 or -EBADMSG.
 */
int keyring_add_vault(struct keyring *keyring, struct reader packed);

/* Keeps no pointer into either. What `before`, or NULL, had as a value is still scrubbed. */
void keyring_seal(struct keyring *keyring, const Policy *settings, const struct keyring *before);

const struct key *keyring_find(const struct keyring *keyring, const char *name);

/*
 * A bound on the length of `form`, an escape of a text of `len` bytes. It is the length if every
 * byte were percent-encoded, so that holding that much back tells nothing of the content. Only
 * a text that is largely quotes or control characters can exceed it.
 */
static inline size_t spelling_reach(size_t len, struct reader form)
{
	return MAX(3 * len, form.len);
}
