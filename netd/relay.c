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

static ssize_t on_read(void *owner, void *data, size_t len)
{
	struct relay *relay = owner;
	size_t allowance = lanes_room(&relay->lanes, relay->filling);
	ssize_t got = allowance ? origin_read(&relay->origin, data, MIN(len, allowance)) : -1;

	if (got >= 0)
		lanes_took(&relay->lanes, relay->filling, got);
	if (got <= 0)
		return got;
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
	relay->wire.expected = segment->ack;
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

static void on_more_output(void *owner, const struct segment *segment)
{
	struct relay *relay = owner;

	if (segment->flags & TH_RST)
		relay->gave_up = true;
	else if (segment->data.len || segment->flags & TH_FIN)
		wire_send_data(&relay->wire, segment);
}

static void wake(struct relay *relay)
{
	if (lanes_wake(&relay->lanes))
		relay->stack_edge = relay->wire.received;
}

void relay_start(struct relay *relay)
{
	static const struct stack_handlers first = { { on_read, on_write }, on_output };
	static const struct stack_handlers more = { { on_read, on_write }, on_more_output };

	lanes_init(&relay->lanes, &relay->wire, &first, &more, relay);
}

void relay_stop(struct relay *relay)
{
	lanes_rest(&relay->lanes);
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
		stack_ask_ack(relay->lanes.first.stack, relay->wire.received);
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
		if (relay->fin_seen ? end != relay->fin_seq : seq_after(relay->wire.expected, end))
			return false;
		relay->fin_seen = true;
		relay->fin_seq = end;
	}
	if (seq_after(segment->seq, relay->wire.expected))
		return admit_early(relay, end);
	if (seq_after(end, relay->wire.expected))
		relay->wire.expected = end;
	return true;
}

static void note_request(struct relay *relay)
{
	relay->ack_due = true;
	if (relay->unanswered)
		relay->exchanges = 0;
	relay->unanswered = MIN(relay->unanswered + 1, 2);
}

bool relay_input(struct relay *relay, const struct segment *segment)
{
	struct wire *wire = &relay->wire;

	if (seq_after(segment->ack, wire->sent)) {
		wire_send_ack(wire);
		return false;
	}
	wake(relay);
	bool progress = wire_take_ack(wire, segment);
	if (relay_finished(relay))
		return progress;
	if (segment->data.len)
		note_request(relay);
	bool bare = !segment->data.len && !(segment->flags & TH_FIN);
	bool admitted = !bare && admit(relay, segment);
	relay->more_follows = segment->data.len == wire->mss && !(segment->flags & TH_PUSH);
	relay->answering = true;
	lanes_input(&relay->lanes, admitted ? segment : NULL);
	relay->answering = false;
	wire_flush(wire);
	/* A bare one with an old number is a keep-alive. */
	if (bare ? seq_after(wire->expected, segment->seq) : !admitted)
		wire_send_ack(wire);
	return progress;
}

static bool can_read(struct relay *relay)
{
	struct flow *flow = relay->wire.flow;

	if ((relay->origin.ended && relay->origin.failed) ||
	    !link_may_send(flow->netd->link, &flow->waiter))
		return false;
	wake(relay);
	relay->filling = lanes_next(&relay->lanes);
	return lanes_room(&relay->lanes, relay->filling) && stack_wants_data(relay->filling->stack);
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
	stack_read(relay->filling->stack);
	/* So that the FIN shares a frame with the last of the data. */
	if (origin->ending && !origin->ended)
		stack_read(relay->filling->stack);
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

	if (relay->unanswered != 1 || wire->expected - wire->told_received > DELAYED_BYTES_MAX ||
	    relay->fin_seen || relay->early || relay->origin.backlog.len)
		return 0;
	if (relay->exchanges == EXCHANGES_BEFORE_DELAY)
		return ACK_DELAY_MS;
	return wire->flow->bytes_received ? 0 : FIRST_ACK_DELAY_MS;
}

void relay_send_ack(struct relay *relay)
{
	if (relay->lanes.first.stack && !relay_finished(relay))
		stack_ask_ack(relay->lanes.first.stack, relay->wire.received);
	wire_flush(&relay->wire);
	wire_send_news(&relay->wire);
	relay->ack_due = false;
}

bool relay_delivered(const struct relay *relay)
{
	return !seq_after(relay->lanes.taken, relay->wire.acked);
}

bool relay_in_flight(const struct relay *relay)
{
	return relay->wire.acked != relay->wire.sent || !relay_delivered(relay);
}

void relay_tick(struct relay *relay)
{
	lanes_tick(&relay->lanes);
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
	       (origin->failed && origin->ended && relay_delivered(relay));
}
