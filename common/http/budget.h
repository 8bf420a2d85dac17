/* What the process's budget means for HTTP. */
#pragma once

#include "common/budget.h"
#include "common/http/stream.h"

#define BUDGET_FAILURE HTTP_FAILURE(503, "overloaded", "the sandbox holds 512 MiB of unread data")

/* Whether a queue of this length should pause its sender. */
static inline bool budget_queue_is_full(size_t bytes)
{
	return bytes > (budget_is_tight() ? 0 : HTTP_BACKLOG_HIGH);
}
