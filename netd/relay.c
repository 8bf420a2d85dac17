/* Distrusts the guest and the origin, and works round the ways in which libslirp loses data. */
#include "netd/relay.h"

#include <netinet/tcp.h>

/* Our window: how much of the guest's data may wait for the origin. */
#define BACKLOG_MAX (128 * 1024)
/* libslirp spends a 64 KiB buffer on each segment that comes early, however small. */
#define FLOW_EARLY_MAX 128
#define ALL_EARLY_MAX 2048
#define EXCHANGES_BEFORE_DELAY 2
#define ACK_DELAY_MS 10
#define FIRST_ACK_DELAY_MS 1
#define DELAYED_BYTES_MAX 16384
/* A guest that writes on to a failed origin, and does not read, is reset after so much. */
#define DISCARDED_MAX (16 * 1024 * 1024)

/*
 * Never more than the guest has room for: libslirp would wait for room for one of its large
 * segments. A closed window gets one byte, with which libslirp probes it.
 */
static size_t read_allowance(const struct relay *relay)
{
	const struct wire *wire = &relay->wire;
	int32_t room = wire->acked + wire->window - relay->taken;

	if (relay->taken == wire->acked)
		return MAX(room, 1);
	return room >= wire->mss ? room : 0;
}

static ssize_t on_read(void *owner, void *data, size_t len)
{
	struct relay *relay = owner;
	size_t allowance = read_allowance(relay);
	ssize_t got = allowance ? origin_read(&relay->origin, data, MIN(len, allowance)) : -1;

	if (got <= 0)
		return got;
	relay->taken += got;
	relay->wire.flow->bytes_received += got;
	if (relay->unanswered == 1 && relay->exchanges < EXCHANGES_BEFORE_DELAY)
		relay->exchanges++;
	relay->unanswered = 0;
	return got;
}

/* Once both halves have closed, libslirp drops what it has not written; so it is left nothing. */
static void on_write(void *owner, const void *data, size_t len)
{
	struct relay *relay = owner;

	origin_write(&relay->origin, data, len, relay->more_follows);
	relay->wire.flow->bytes_sent += len;
}

static uint32_t room_left(const struct relay *relay)
{
	return BACKLOG_MAX - MIN(relay->origin.backlog.len, BACKLOG_MAX);
}

static void forget_early(struct relay *relay)
{
	relay->wire.flow->netd->held.early_segments -= relay->early;
	relay->early = 0;
}

static void on_output(void *owner, const struct segment *segment)
{
	struct relay *relay = owner;
	bool repeated = segment->ack == relay->wire.received;

	if (segment->flags & TH_RST) {
		relay->gave_up = true;
		return;
	}
	wire_note_room(&relay->wire, segment->ack, room_left(relay));
	relay->stack_edge = segment->ack + segment->window;
	relay->origin.closing |= relay->fin_seen && segment->ack == relay->fin_seq + 1;
	relay->expected = segment->ack;
	if (relay->early && !seq_after(relay->early_end, segment->ack))
		forget_early(relay);
	if (segment->data.len || segment->flags & TH_FIN) {
		wire_send_data(&relay->wire, segment);
		relay->ack_due = false;
	} else if (repeated && relay->answering) {
		/* The guest counts these to find a loss. */
		wire_send_ack(&relay->wire);
	} else {
		relay->ack_due = true;
	}
}

static struct stack *stack_of(struct relay *relay)
{
	static const struct stack_handlers handlers = { { on_read, on_write }, on_output };
	const struct wire *wire = &relay->wire;

	if (!relay->stack) {
		relay->stack =
			stack_new(&handlers, relay, wire->received, wire->sent, wire->window);
		relay->stack_edge = wire->received;
	}
	return relay->stack;
}

void relay_start(struct relay *relay)
{
	relay->taken = relay->wire.sent;
	relay->expected = relay->wire.received;
}

void relay_stop(struct relay *relay)
{
	stack_free(MOVE(relay->stack));
	forget_early(relay);
}

static bool admit_early(struct relay *relay, uint32_t end)
{
	size_t *all = &relay->wire.flow->netd->held.early_segments;

	if (relay->early >= FLOW_EARLY_MAX || *all >= ALL_EARLY_MAX)
		return false;
	if (!relay->early || seq_after(end, relay->early_end))
		relay->early_end = end;
	relay->early++;
	++*all;
	return true;
}

/*
 * Our window is wider than libslirp's, whose arithmetic wraps if data ever passes the edge that it
 * last announced. So it is made to announce a new one first.
 */
static bool stack_has_room(struct relay *relay, uint32_t end)
{
	if (seq_after(end, relay->stack_edge))
		stack_ask_ack(relay->stack, relay->wire.received);
	return !seq_after(end, relay->stack_edge);
}

/* Returns whether the stack may have this data or FIN. */
static bool admit(struct relay *relay, const struct segment *segment)
{
	uint32_t end = segment->seq + segment->data.len;

	if (seq_after(end, relay->fin_seen ? relay->fin_seq : relay->wire.edge) ||
	    !stack_has_room(relay, end))
		return false;
	if (segment->flags & TH_FIN) {
		if (relay->fin_seen ? end != relay->fin_seq : seq_after(relay->expected, end))
			return false;
		relay->fin_seen = true;
		relay->fin_seq = end;
	}
	if (seq_after(segment->seq, relay->expected))
		return admit_early(relay, end);
	if (seq_after(end, relay->expected))
		relay->expected = end;
	return true;
}

static void note_request(struct relay *relay)
{
	relay->ack_due = true;
	if (relay->unanswered)
		relay->exchanges = 0;
	relay->unanswered = MIN(relay->unanswered + 1, 2);
}

bool relay_input(struct relay *relay, struct segment *segment)
{
	struct stack *stack = stack_of(relay);
	struct wire *wire = &relay->wire;
	bool progress = wire_take_ack(wire, segment);

	if (relay_finished(relay))
		return progress;
	if (segment->data.len)
		note_request(relay);
	bool admitted = (!segment->data.len && !(segment->flags & TH_FIN)) || admit(relay, segment);
	if (admitted) {
		relay->more_follows = segment->data.len == wire->mss && !(segment->flags & TH_PUSH);
		relay->answering = true;
		stack_input(stack, segment);
		relay->answering = false;
	}
	wire_flush(wire);
	if (!admitted)
		wire_send_ack(wire);
	return progress;
}

static bool can_read(struct relay *relay)
{
	struct flow *flow = relay->wire.flow;

	return !(relay->origin.ended && relay->origin.failed) && read_allowance(relay) &&
	       stack_wants_data(stack_of(relay)) && link_may_send(flow->netd->link, &flow->waiter);
}

/* A readable socket that cannot be read now is left out of the poll, until it can. */
static void read_origin(struct relay *relay)
{
	struct origin *origin = &relay->origin;

	if (!origin->readable)
		return;
	if (!can_read(relay)) {
		origin_watch(origin, false);
		return;
	}
	origin->readable = false;
	stack_read(relay->stack);
	/* So that the FIN shares a frame with the last of the data. */
	if (origin->ending && !origin->ended)
		stack_read(relay->stack);
	origin_watch(origin, true);
}

void relay_run(struct relay *relay)
{
	uint32_t room = room_left(relay);

	origin_flush(&relay->origin);
	if (room_left(relay) > room) {
		wire_note_room(&relay->wire, relay->wire.received, room_left(relay));
		relay->ack_due = true;
	}
	read_origin(relay);
	wire_flush(&relay->wire);
}

/*
 * Under Nagle's algorithm a guest holds the rest of a request until it has the ACK. Such a guest
 * never builds up a run of exchanges, so it waits once, briefly.
 */
unsigned relay_ack_delay_ms(const struct relay *relay)
{
	const struct wire *wire = &relay->wire;

	if (relay->unanswered != 1 || relay->expected - wire->told_received > DELAYED_BYTES_MAX ||
	    relay->fin_seen || relay->early || relay->origin.backlog.len)
		return 0;
	if (relay->exchanges == EXCHANGES_BEFORE_DELAY)
		return ACK_DELAY_MS;
	return wire->flow->bytes_received ? 0 : FIRST_ACK_DELAY_MS;
}

void relay_send_ack(struct relay *relay)
{
	if (relay->stack && !relay_finished(relay))
		stack_ask_ack(relay->stack, relay->wire.received);
	wire_flush(&relay->wire);
	wire_send_news(&relay->wire);
	relay->ack_due = false;
}

bool relay_in_flight(const struct relay *relay)
{
	return relay->wire.acked != relay->wire.sent || seq_after(relay->taken, relay->wire.acked);
}

void relay_tick(struct relay *relay)
{
	stack_tick(relay->stack);
	wire_flush(&relay->wire);
}

void relay_rest(struct relay *relay)
{
	if (!relay_in_flight(relay) && !relay->ack_due && !relay->early && !relay->fin_seen &&
	    !relay->origin.ended)
		relay_stop(relay);
}

bool relay_finished(const struct relay *relay)
{
	return relay->origin.closing && relay->wire.fin_sent && !relay_in_flight(relay);
}

/* What the origin sent before it failed reaches the guest first. */
bool relay_failed(const struct relay *relay)
{
	const struct origin *origin = &relay->origin;

	return relay->gave_up || origin->discarded > DISCARDED_MAX ||
	       (origin->failed && origin->ended && !seq_after(relay->taken, relay->wire.acked));
}
