/* Distrusts the guest and the origin, and works round the ways in which libslirp loses data. */
#include "netd/relay.h"

#include <netinet/tcp.h>

#include "common/budget.h"
#include "netd/output.h"
#include "netd/window.h"

#define FRAMES_PER_READ 8
#define FLOW_EARLY_MAX 128
#define ALL_EARLY_MAX 2048
#define EXCHANGES_BEFORE_DELAY 2
#define ACK_DELAY_MS 10
#define FIRST_ACK_DELAY_MS 1
#define DELAYED_BYTES_MAX 16384
/* A guest that writes on to a failed origin, and does not read, is reset after so much. */
#define DISCARDED_MAX (16 * 1024 * 1024)

/*
 * The number after the last byte that may be sent now. libslirp would wait for room for one of its
 * large segments, so it is given no more. A closed window gets one mark, with which it probes.
 */
static uint32_t send_edge(const struct relay *relay)
{
	size_t window = window_to_guest(&relay->wire);

	return relay->wire.acked + MAX(window, MARK_BYTES);
}

/* While an acknowledgement is sure to come, less than a segment is not worth sending. */
static size_t room_after(const struct relay *relay, uint32_t seq)
{
	int32_t room = send_edge(relay) - seq;

	return room >= (seq == relay->wire.acked ? 0 : relay->wire.mss) ? room : 0;
}

static uint32_t marks_due(const struct relay *relay)
{
	const struct outbox *outbox = &relay->origin.outbox;
	uint32_t edge = send_edge(relay);
	uint32_t mark = outbox->end_mark;

	if (seq_after(outbox->end, edge))
		mark = room_after(relay, relay->wire.sent) ? outbox_mark(outbox, edge)
							   : relay->given;
	return seq_after(mark, relay->given) ? mark - relay->given : 0;
}

static bool is_end_due(const struct relay *relay)
{
	return relay->origin.ended && !relay->origin.failed &&
	       relay->given == relay->origin.outbox.end_mark;
}

static ssize_t on_read(void *owner, size_t most)
{
	struct relay *relay = owner;
	size_t due = marks_due(relay);
	size_t marks = MIN(due, most);

	if (!marks)
		return is_end_due(relay) ? 0 : -1;
	relay->given += marks;
	if (relay->unanswered == 1 && relay->exchanges < EXCHANGES_BEFORE_DELAY)
		relay->exchanges++;
	relay->unanswered = 0;
	return marks;
}

/* Once both halves have closed, libslirp drops what it has not written; so it is left nothing. */
static void on_write(void *owner, struct reader bytes, bool lasting)
{
	struct relay *relay = owner;

	origin_write(&relay->origin, bytes);
	if (!lasting)
		origins_write_out();
	relay->wire.flow->bytes_sent += bytes.len;
}

static uint32_t room_left(const struct relay *relay)
{
	size_t most = window_from_guest(&relay->wire, &relay->origin);
	size_t waiting = origin_unwritten(&relay->origin);

	return most - MIN(waiting, most);
}

static void forget_early(struct relay *relay)
{
	relay->wire.flow->netd->held.early_segments -= relay->early;
	relay->early = 0;
}

static void send_marked(struct relay *relay, const struct segment *segment)
{
	struct wire *wire = &relay->wire;
	uint32_t sent = wire->sent - wire->fin_sent;

	for (uint32_t mark = segment->seq, end = mark + segment->data.len; mark != end;) {
		struct stretch stretch = outbox_take(&relay->origin.outbox, &mark, end);

		wire_send_data(wire, stretch.seq, stretch.bytes, false);
	}
	uint32_t fresh = wire->sent - wire->fin_sent - sent;

	wire->flow->bytes_received += fresh;
	origin_note_sent(&relay->origin, fresh);
	if (segment->flags & TH_FIN)
		wire_send_data(wire, relay->origin.outbox.end, reader_of(NULL, 0), true);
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
		send_marked(relay, segment);
		relay->ack_due = false;
	} else if (repeated && relay->answering) {
		/* The guest counts these to find a loss. */
		wire_send_ack(&relay->wire);
	} else {
		relay->ack_due = true;
	}
}

/* It counts marks, so this is more than it is ever given, unless it is none. */
static uint16_t stack_window(const struct relay *relay)
{
	return relay->wire.window ? UINT16_MAX : 0;
}

static void wake(struct relay *relay)
{
	static const struct stack_handlers handlers = { on_read, on_write, on_output };

	if (relay->stack)
		return;
	relay->stack = stack_new(&handlers, relay, relay->wire.received, relay->given,
				 stack_window(relay));
	relay->stack_edge = relay->wire.received;
}

void relay_start(struct relay *relay)
{
	relay->origin.outbox.end = relay->wire.sent;
	relay->wire.room = room_left(relay);
}

void relay_stop(struct relay *relay)
{
	stack_free(MOVE(relay->stack));
	outbox_drop(&relay->origin.outbox, relay->origin.outbox.end);
	budget_count(&relay->counted, 0);
	window_count_in_flight(&relay->wire, 0);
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
 * libslirp's arithmetic wraps if data ever passes the edge that it last announced, and our window
 * is wider than its own. So it is made to announce a new one first.
 */
static bool stack_has_room(struct relay *relay, uint32_t end)
{
	if (seq_after(end, relay->stack_edge))
		stack_ask_ack(relay->stack, relay->wire.received);
	return !seq_after(end, relay->stack_edge);
}

/* Returns whether the stack may have this data or FIN. */
static bool admit(struct relay *relay, const struct segment *segment, bool next)
{
	uint32_t end = segment->seq + segment->data.len;

	if (seq_after(end, relay->fin_seen ? relay->fin_seq : relay->wire.edge) ||
	    (segment->data.len && window_is_withdrawn(&relay->wire, &relay->origin)) ||
	    !stack_has_room(relay, next ? segment->seq + 1 : end))
		return false;
	bool early = seq_after(segment->seq, relay->wire.expected);
	bool fills_gap = relay->early && !early;

	if (!next && !fills_gap && !stack_takes_disorder(relay->stack, relay->wire.expected))
		return false;
	if (segment->flags & TH_FIN) {
		if (relay->fin_seen ? end != relay->fin_seq : seq_after(relay->wire.expected, end))
			return false;
		relay->fin_seen = true;
		relay->fin_seq = end;
	}
	if (early)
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

static void tell(struct relay *relay, struct segment segment, bool next)
{
	struct wire *wire = &relay->wire;

	segment.ack = outbox_mark(&relay->origin.outbox, wire->acked);
	segment.window = stack_window(relay);
	relay->answering = true;
	stack_input(relay->stack, &segment, next);
	relay->answering = false;
	wire_flush(wire);
	outbox_drop(&relay->origin.outbox, wire->acked);
}

bool relay_input(struct relay *relay, const struct segment *segment)
{
	struct wire *wire = &relay->wire;
	uint32_t acked = wire->acked;
	uint32_t room = wire->window;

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
	wire->largest = MAX(wire->largest, segment->data.len);
	bool bare = !segment->data.len && !(segment->flags & TH_FIN);
	bool next = segment->seq == wire->expected && !relay->early;
	bool admitted = !bare && admit(relay, segment, next);
	/* The stack would take this for a sign of loss, since its own window stays the same. */
	bool mere_update = wire->acked == acked && wire->window != room && wire->window && room;

	if (admitted)
		tell(relay, *segment, next);
	else if (!mere_update)
		tell(relay, (struct segment){ .seq = wire->expected, .flags = TH_ACK }, false);
	/* A bare one with an old number is a keep-alive. */
	if (bare ? seq_after(wire->expected, segment->seq) : !admitted)
		wire_send_ack(wire);
	return progress;
}

/* A readable socket that cannot be read now is left out of the poll, until it can. */
static void read_origin(struct relay *relay, bool may_send)
{
	struct origin *origin = &relay->origin;
	size_t frames = FRAMES_PER_READ * output_frame_data(relay->wire.mss);
	uint32_t start = relay->origin.outbox.end;
	size_t room = may_send && !origin->ended ? MIN(room_after(relay, start), frames) : 0;

	origin_watch(origin, room);
	if (!room)
		return;
	origin->readable = false;
	origin_read(origin, room);
	/* So that the FIN shares a frame with the last of the data. */
	if (origin->ending && !origin->ended && relay->origin.outbox.end - start < room)
		origin_read(origin, MARK_BYTES);
}

static void send_onward(struct relay *relay)
{
	struct flow *flow = relay->wire.flow;

	if (!relay->origin.readable && !marks_due(relay) && !is_end_due(relay))
		return;
	bool may_send = link_may_send(flow->netd->link, &flow->waiter);

	if (relay->origin.readable)
		read_origin(relay, may_send);
	while (may_send && (marks_due(relay) || is_end_due(relay))) {
		wake(relay);
		if (!stack_read(relay->stack))
			break;
	}
}

void relay_run(struct relay *relay)
{
	struct wire *wire = &relay->wire;

	origin_flush(&relay->origin);
	if (wire->room < window_from_guest(wire, &relay->origin) / 2 &&
	    room_left(relay) > wire->room) {
		wire_note_room(wire, wire->received, room_left(relay));
		relay->ack_due = true;
	}
	send_onward(relay);
	wire_flush(wire);
	window_count_in_flight(wire, wire->sent - wire->acked);
	relay->gave_up |= budget_count(&relay->counted, origin_held(&relay->origin));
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
	if (relay->stack && !relay_finished(relay))
		stack_ask_ack(relay->stack, relay->wire.received);
	wire_flush(&relay->wire);
	wire_send_news(&relay->wire);
	relay->ack_due = false;
}

bool relay_delivered(const struct relay *relay)
{
	return !seq_after(relay->origin.outbox.end, relay->wire.acked);
}

bool relay_in_flight(const struct relay *relay)
{
	return relay->wire.acked != relay->wire.sent || !relay_delivered(relay);
}

void relay_tick(struct relay *relay)
{
	if (relay->stack)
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
	       (origin->failed && origin->ended && relay_delivered(relay));
}
