/*
 * The values that concern one request: those of its host's secrets and of its rule's injections.
 * They alone are inserted into it, and scrubbed from its reply.
 */
#pragma once

#include "common/policy/policy.h"
#include "secretd/keyring.h"

/* What the guest gets in place of a value that has no placeholder. */
#define LEASE_STAND_IN "REDACTED"

/* An injected value shorter than this, such as "1" or "true", is a setting and is not scrubbed. */
#define LEASE_INJECTED_MIN 6

struct loan {
	const Secret *secret;  /* NULL for an injection */
	const struct key *key; /* NULL if there is nothing to scrub */
};

struct loans {
	struct keyring *keyring;
	struct buf list; /* struct loan */
};

struct lease {
	struct keyring *const *current;
	const struct hostname *host;
	const struct request_decision *decision;
	struct loans now;
	struct loans sent; /* what was `now` at the first insertion, once that is superseded */
	bool spent;	   /* set by whoever inserts a value */
	size_t reach;	   /* nothing that is scrubbed is longer */
	struct credentials *credentials;
};

/* All three pointers must last, and may point to something new after each Configure. */
void lease_init(struct lease *lease, struct keyring *const *current, const struct hostname *host,
		const struct request_decision *decision);
void lease_free(struct lease *lease);

/* Catches up with the current keyring. Pointers that came from `now` are void after it. */
void lease_renew(struct lease *lease);

/* The loans in force. */
static inline const struct loan *lease_loans(const struct lease *lease, size_t *count)
{
	*count = lease->now.list.len / sizeof(struct loan);
	return (const struct loan *)lease->now.list.data;
}

/* From now on, Basic credentials that were `sent` are scrubbed back to what the guest `wrote`. */
void lease_add_credentials(struct lease *lease, struct reader sent, struct reader wrote);

/* Like matcher_find. Some matches may be of values that are not on lease. */
void lease_find(const struct lease *lease, struct reader text, struct buf *found);
/* What takes a match's place, once it is escaped as *escape. False if it is not on lease. */
bool lease_stand_in(const struct lease *lease, const struct match *match, struct reader *text,
		    enum escape *escape);
