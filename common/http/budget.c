#include "common/http/budget.h"

#include "common/http/stream.h"

static size_t total;

void budget_count(size_t *counted, size_t bytes)
{
	total += bytes - *counted;
	*counted = bytes;
}

bool budget_is_tight(void)
{
	return total > BUDGET_TIGHT;
}

bool budget_is_spent(void)
{
	return total > BUDGET_MAX;
}

bool budget_queue_is_full(size_t bytes)
{
	return bytes > (budget_is_tight() ? 0 : HTTP_BACKLOG_HIGH);
}
