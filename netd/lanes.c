/* Trusts the wire, which has already set aside whatever was wrong in the guest's numbers. */
#include "netd/lanes.h"

#include <netinet/tcp.h>

/* Beyond the first of each flow, for all flows together. Each can come to hold 256 KiB. */
#define MORE_LANES_MAX 14

static size_t *more_in_all(const struct lanes *lanes)
{
	return &lanes->wire->flow->netd->held.lanes;
}

static bool is_empty(const struct lane *lane)
{
	return lane->start == lane->end;
}

static uint16_t window_at(const struct wire *wire, uint32_t seq)
{
	int32_t room = wire->acked + wire->window - seq;

	return MIN(MAX(room, 0), WIRE_FRAME_MAX);
}

static void open_lane(struct lanes *lanes, struct lane *lane)
{
	bool first = lane == &lanes->first;

	lane->start = lane->end = lanes->taken;
	lane->window = window_at(lanes->wire, lane->start);
	lane->stack = stack_new(first ? lanes->first_handlers : lanes->more_handlers, lanes->owner,
				first ? lanes->wire->received : 0, lane->start, lane->window);
	*more_in_all(lanes) += !first;
}

void lanes_init(struct lanes *lanes, const struct wire *wire,
		const struct stack_handlers *first_handlers,
		const struct stack_handlers *more_handlers, void *owner)
{
	*lanes = (struct lanes){ .taken = wire->sent,
				 .wire = wire,
				 .first_handlers = first_handlers,
				 .more_handlers = more_handlers,
				 .owner = owner };
}

bool lanes_wake(struct lanes *lanes)
{
	if (lanes->first.stack)
		return false;
	open_lane(lanes, &lanes->first);
	lanes->last = &lanes->first;
	return true;
}

void lanes_rest(struct lanes *lanes)
{
	stack_free(MOVE(lanes->first.stack));
	for (size_t i = 0; i < COUNT(lanes->more) && lanes->more[i].stack; i++) {
		stack_free(MOVE(lanes->more[i].stack));
		--*more_in_all(lanes);
	}
}

static void tell(const struct lanes *lanes, struct lane *lane, const struct segment *carried)
{
	const struct wire *wire = lanes->wire;
	struct segment segment = { .seq = lane == &lanes->first ? wire->expected : 0,
				   .flags = TH_ACK };

	if (carried)
		segment = *carried;
	if (!is_empty(lane) && seq_after(wire->acked, lane->start))
		lane->start = seq_after(wire->acked, lane->end) ? lane->end : wire->acked;
	segment.ack = lane->start;
	segment.window = lane->window = window_at(wire, lane->start);
	stack_input(lane->stack, &segment);
}

/* A stack whose stretch is further on would take each acknowledgement for a sign of loss. */
static bool is_reached(const struct lanes *lanes, const struct lane *lane)
{
	return (!is_empty(lane) || lane == lanes->last) &&
	       !seq_after(lane->start, lanes->wire->acked);
}

static bool has_news(const struct lanes *lanes, const struct lane *lane)
{
	return lane->start != lanes->wire->acked ||
	       lane->window != window_at(lanes->wire, lane->start);
}

void lanes_input(struct lanes *lanes, const struct segment *carried)
{
	if (carried || is_reached(lanes, &lanes->first))
		tell(lanes, &lanes->first, carried);
	for (size_t i = 0; i < COUNT(lanes->more) && lanes->more[i].stack; i++) {
		struct lane *lane = &lanes->more[i];

		/* An acknowledgement that repeats the last means a loss only if it came bare. */
		if (is_reached(lanes, lane) && (!carried || has_news(lanes, lane)))
			tell(lanes, lane, NULL);
	}
}

void lanes_tick(struct lanes *lanes)
{
	if (is_reached(lanes, &lanes->first))
		stack_tick(lanes->first.stack);
	for (size_t i = 0; i < COUNT(lanes->more) && lanes->more[i].stack; i++)
		if (is_reached(lanes, &lanes->more[i]))
			stack_tick(lanes->more[i].stack);
}

/*
 * Never more than the guest has room for: libslirp would wait for room for one of its large
 * segments. A closed window gets one byte, with which libslirp probes it.
 */
size_t lanes_room(const struct lanes *lanes, const struct lane *lane)
{
	int32_t room = MIN((int32_t)(lane->start + lane->window - lanes->taken),
			   window_at(lanes->wire, lanes->taken));

	if (lanes->taken == lanes->wire->acked)
		return MAX(room, 1);
	return room >= lanes->wire->mss ? room : 0;
}

static struct lane *move_up(struct lanes *lanes, struct lane *lane)
{
	stack_skip(lane->stack, lanes->taken - lane->end);
	lane->start = lane->end = lanes->taken;
	tell(lanes, lane, NULL);
	return lane;
}

static bool wants_another(const struct lanes *lanes)
{
	const struct lane *last = lanes->last;
	/* libslirp may overlook the end of the stream once, and must then read it again. */
	bool ended = last->end != lanes->taken;
	/* A stack that holds bytes back is recovering from a loss, and more would not help. */
	bool behind = lanes->taken != lanes->wire->sent;

	return !ended && !behind && !is_empty(last) &&
	       lanes_room(lanes, last) < WIRE_FRAME_MAX / 2 &&
	       window_at(lanes->wire, lanes->taken) >= WIRE_FRAME_MAX / 2;
}

struct lane *lanes_next(struct lanes *lanes)
{
	if (!wants_another(lanes))
		return lanes->last;
	if (is_empty(&lanes->first))
		return move_up(lanes, &lanes->first);
	for (struct lane *lane = lanes->more; lane < lanes->more + COUNT(lanes->more); lane++) {
		if (lane->stack && is_empty(lane))
			return move_up(lanes, lane);
		if (!lane->stack && *more_in_all(lanes) < MORE_LANES_MAX) {
			open_lane(lanes, lane);
			return lane;
		}
	}
	return lanes->last;
}

void lanes_took(struct lanes *lanes, struct lane *lane, size_t len)
{
	lanes->last = lane;
	lanes->taken += len;
	lane->end = lanes->taken + !len;
}
