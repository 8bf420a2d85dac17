/* Distrusts the guest and the origin, and works round the ways in which libslirp loses data. */
#include "netd/relay.h"

#include <netinet/tcp.h>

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

static ssize_t on_write(void *owner, const void *data, size_t len)
{
	struct relay *relay = owner;
	size_t taken = 0;

	if (relay->write_mode != WRITE_LATER)
		taken = origin_write(&relay->origin, data, len);
	if (relay->write_mode == WRITE_ALL) {
		buf_add(&relay->origin.backlog, (const uint8_t *)data + taken, len - taken);
		taken = len;
	}
	relay->buffered |= taken < len;
	relay->wire.flow->bytes_sent += taken;
	return taken ? (ssize_t)taken : -1;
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
	wire_note_room(&relay->wire, segment->ack,
		       relay->buffered ? segment->window : STACK_RECEIVE_SPACE);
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

	if (!relay->stack)
		relay->stack =
			stack_new(&handlers, relay, wire->received, wire->sent, wire->window);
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

	if (relay->early >= FLOW_EARLY_MAX || *all >= ALL_EARLY_MAX ||
	    seq_after(end, relay->wire.edge))
		return false;
	if (!relay->early || seq_after(end, relay->early_end))
		relay->early_end = end;
	relay->early++;
	++*all;
	return true;
}

/* Returns whether the stack may have this data. */
static bool note_data(struct relay *relay, const struct segment *segment, uint32_t end)
{
	relay->ack_due = true;
	if (relay->unanswered)
		relay->exchanges = 0;
	relay->unanswered = MIN(relay->unanswered + 1, 2);
	if (relay->fin_seen && seq_after(end, relay->fin_seq))
		return false;
	if (seq_after(segment->seq, relay->expected))
		return admit_early(relay, end);
	if (seq_after(end, relay->expected) && !seq_after(end, relay->wire.edge))
		relay->expected = end;
	return true;
}

bool relay_input(struct relay *relay, struct segment *segment)
{
	struct stack *stack = stack_of(relay);
	struct wire *wire = &relay->wire;
	uint32_t end = segment->seq + segment->data.len;
	bool progress = wire_take_ack(wire, segment);

	if (segment->flags & TH_FIN && !relay->fin_seen &&
	    end - wire->received <= wire->edge - wire->received) {
		relay->fin_seen = true;
		relay->fin_seq = end;
	}
	if (relay_finished(relay))
		return progress;
	if (segment->data.len && !note_data(relay, segment, end)) {
		wire_send_ack(wire);
		return progress;
	}
	/* A run of full segments becomes one write, at the end of the turn. */
	if (segment->data.len == wire->mss && !(segment->flags & TH_PUSH))
		relay->write_mode = WRITE_LATER;
	segment->flags = TH_ACK;
	relay->answering = true;
	stack_input(stack, segment);
	relay->answering = false;
	relay->write_mode = WRITE_NOW;
	wire_flush(wire);
	return progress;
}

/* With segments as large as ours, libslirp never announces by itself that its window opened. */
static void write_buffered(struct relay *relay)
{
	stack_run(relay->stack, STACK_WRITE);
	relay->buffered = stack_wants(relay->stack) & STACK_WRITE;
	relay->ack_due = true;
}

/*
 * Once both halves have closed, libslirp drops what it has not yet written. So it is emptied into
 * the origin's backlog before it sees the guest's FIN.
 */
static void pass_fin(struct relay *relay)
{
	const struct wire *wire = &relay->wire;

	stack_ask_ack(relay->stack, wire->received);
	if (wire->received != relay->fin_seq)
		return;
	relay->write_mode = WRITE_ALL;
	write_buffered(relay);
	relay->write_mode = WRITE_NOW;
	stack_input(relay->stack, &(struct segment){ .seq = relay->fin_seq,
						     .ack = wire->acked,
						     .flags = TH_FIN | TH_ACK,
						     .window = wire->window });
	relay->origin.closing = wire->received != relay->fin_seq;
}

static bool can_read(struct relay *relay)
{
	struct flow *flow = relay->wire.flow;

	return !(relay->origin.ended && relay->origin.failed) && read_allowance(relay) &&
	       stack_wants(stack_of(relay)) & STACK_READ &&
	       link_may_send(flow->netd->link, &flow->waiter);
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
	stack_run(relay->stack, STACK_READ);
	/* So that the FIN shares a frame with the last of the data. */
	if (origin->ending && !origin->ended)
		stack_run(relay->stack, STACK_READ);
	origin_watch(origin, true);
}

void relay_run(struct relay *relay)
{
	struct origin *origin = &relay->origin;

	origin_flush(origin);
	if (relay->buffered && !origin->blocked)
		write_buffered(relay);
	if (relay->fin_seen && !origin->closing) {
		pass_fin(relay);
		origin_flush(origin);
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
	    relay->fin_seen || relay->early || relay->buffered)
		return 0;
	if (relay->exchanges == EXCHANGES_BEFORE_DELAY)
		return ACK_DELAY_MS;
	return wire->flow->bytes_received ? 0 : FIRST_ACK_DELAY_MS;
}

void relay_send_ack(struct relay *relay)
{
	if (!relay_finished(relay))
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
	if (!relay_in_flight(relay) && !relay->ack_due && !relay->buffered && !relay->early &&
	    !relay->fin_seen && !relay->origin.ended)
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
