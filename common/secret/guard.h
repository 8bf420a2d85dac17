/*
 * Spots a placeholder on its way to a host that is not its own: as it is, with any of its bytes
 * percent-encoded or JSON-escaped, in Basic credentials, or split between pieces of a body.
 * It only looks, so it holds no stream up.
 */
#pragma once

#include "common/hostname.h"
#include "common/secret/placeholders.h"

/*
 * One request's. All zeros to begin with. The set is given anew with each call, so that a request
 * may outlive a policy; `host` is the name in its authority, empty for an address.
 */
struct guard {
	struct buf raw, decoded; /* the end of each reading so far, if it may be a placeholder */
	struct buf escape;	 /* an escape that the last piece cut short */
};

/* What was found, all zeros for nothing. Of several, the one with the severest action. */
struct violation {
	const Secret *secret;
	const char *place;
};

/* For the target, the method or the authority, which `place` names. */
void guard_text(const struct placeholders *set, const struct hostname *host, struct reader text,
		const char *place, struct violation *found);

/* For a header or a trailer. */
void guard_header(const struct placeholders *set, const struct hostname *host, struct reader name,
		  struct reader value, struct violation *found);

/*
 * Whether bodies for `host` need guard_body. They do not if it has a secret of its own, or the
 * request gets an `injection`: agents quote their environment to their model.
 */
bool guard_watches_body(const struct placeholders *set, const struct hostname *host,
			bool injection);

/* For each piece before it is passed on. The `last` may be empty. */
void guard_body(struct guard *guard, const struct placeholders *set, const struct hostname *host,
		struct reader piece, bool last, struct violation *found);
void guard_free(struct guard *guard);
