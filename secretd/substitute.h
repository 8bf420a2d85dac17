/* Puts values in place of placeholders, where the policy and the connection allow it. */
#pragma once

#include "common/http/proxy.h"
#include "secretd/edit.h"
#include "secretd/lease.h"

/* How large a head may grow. */
#define SUBSTITUTE_HEAD_MAX (4 * HTTP_HEAD_MAX)

/* One attempt to send a request. Set the first three; the rest starts as zeros. */
struct substitution {
	struct http_exchange *exchange;
	struct lease *lease;
	struct http_assurance assurance;
	const struct http_failure *failure; /* sticks; nothing more may be sent then */
};

/* The target's query, headers, Basic credentials and injections. `edit` has a spare for each. */
void substitute_head(struct substitution *s, struct edit *edit);

/* Whether some secret is due in the body of this request. */
bool substitute_wants_body(const struct substitution *s, const struct http_head *head);

enum body_treatment {
	BODY_REWRITE, /* append it to `out` */
	BODY_MEASURE, /* only tell how long it would be */
	BODY_REFUSE,  /* append it, and fail at a placeholder that is due */
};

/* Set the first two; the rest starts as zeros, and the owner frees `held`. */
struct body_substitution {
	enum body_treatment treatment;
	enum media media;
	struct buf held;
};

/* Returns how many bytes come of this piece. */
size_t substitute_body(struct substitution *s, struct body_substitution *body, struct reader piece,
		       bool last, struct buf *out);
