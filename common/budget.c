#include "common/budget.h"

static size_t total;

bool budget_count(size_t *counted, size_t bytes)
{
	bool grew = bytes > *counted;

	total += bytes - *counted;
	*counted = bytes;
	return grew && budget_is_spent();
}

bool budget_is_tight(void)
{
	return total > BUDGET_TIGHT;
}

bool budget_is_spent(void)
{
	return total > BUDGET_MAX;
}
