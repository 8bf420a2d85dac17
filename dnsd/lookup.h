/* A query's way from the guest, through policyd and a resolver, and back. */
#pragma once

#include "dnsd/dnsd.h"

/* Lookups under way. One more gets SERVFAIL at once, unless the cache answers it. */
#define LOOKUP_PENDING_MAX 512

/* Who asked, and whom. */
struct asker {
	struct addr server;
	struct endpoint guest; /* for a datagram */
	struct stream *stream; /* or NULL */
	/* Called once for each query. It may not call any function of this header. */
	void (*reply)(struct dnsd *dnsd, const struct asker *asker, struct reader message);
};

/* The reply may come before this returns. Returns 0, or -EBADMSG and there will be none. */
int lookup_start(struct dnsd *dnsd, const struct asker *asker, struct reader message);

/* Forgets the lookups of a stream that is gone. */
void lookup_cancel(struct dnsd *dnsd, const struct stream *stream);

/* Has each lookup that holds a verdict ask for a new one, and let go of the resolvers. */
void lookup_restart_all(struct dnsd *dnsd);

/* Handlers for LookupVerdict and AnswerVerdict. */
int lookup_on_verdict(struct ipc_message *message);
int lookup_on_answer_verdict(struct ipc_message *message);
