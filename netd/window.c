#include "netd/window.h"

#include "common/budget.h"
#include "netd/stack.h"

#define FROM_GUEST_MIN (128 * 1024)
#define FROM_GUEST_MAX (4 * 1024 * 1024)
#define STREAK_PER_WINDOW 8
/* For all busy flows together, well within a tap's queue. */
#define FROM_GUEST_FRAMES 256
/* For any flow; and beyond that, for all together, within the queue of a VMM's tap. */
#define TO_GUEST_MIN (64 * 1024)
#define TO_GUEST_FRAMES 720
#define TO_GUEST_MAX (4 * 1024 * 1024)
#define TIGHT_MIN (16 * 1024)

/* Either end would sit on a window of one segment until a timer ran out. */
static size_t tight_window(const struct wire *wire)
{
	return MAX(TIGHT_MIN, 2 * wire->mss);
}

size_t window_from_guest(const struct wire *wire, const struct origin *origin)
{
	size_t share = wire->largest * FROM_GUEST_FRAMES / MAX(stacks_count(), 1);
	size_t earned = MIN(origin->streak / STREAK_PER_WINDOW, share);

	if (budget_is_tight())
		return tight_window(wire);
	return MIN(MAX(earned, FROM_GUEST_MIN), FROM_GUEST_MAX);
}

bool window_is_withdrawn(const struct wire *wire, const struct origin *origin)
{
	return budget_is_tight() && origin->backlog.len >= tight_window(wire);
}

size_t window_to_guest(const struct wire *wire)
{
	size_t others = wire->flow->netd->held.in_flight - wire->in_flight;
	size_t all = MIN(wire->mss * TO_GUEST_FRAMES, TO_GUEST_MAX);
	size_t most =
		budget_is_tight() ? tight_window(wire) : MAX(all - MIN(others, all), TO_GUEST_MIN);

	return MIN(wire->window, most);
}

void window_count_in_flight(struct wire *wire, size_t bytes)
{
	wire->flow->netd->held.in_flight += bytes - wire->in_flight;
	wire->in_flight = bytes;
}
