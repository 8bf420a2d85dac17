/*
 * Distrusts the guest. A SYN is answered only once policyd has granted a socket. A flow is
 * forgotten as soon as both halves have closed: the link delays nothing, so TIME_WAIT would guard
 * against nothing.
 */
#include "netd/tcp.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>

#include "common/timer.h"
#include "netd/neighbour.h"
#include "netd/output.h"
#include "netd/relay.h"

#define TICK_MS 100
/* Ticks slow down while the guest takes nothing, so that a paused one keeps its flows for hours. */
#define TICKS_PER_SLOWDOWN 16
#define CALLS_MAX 8
#define PROBE_FIRST_MS 2000
#define PROBE_DOUBLINGS_MAX 11

struct tcp {
	struct flow flow;
	enum {
		ASKING,	  /* the guest's SYN waits for policyd */
		CALLING,  /* our SYN waits for the guest */
		OPEN,	  /* relay.c is at work */
		DRAINING, /* the guest is done; the origin has a backlog to take */
	} state;
	struct relay relay;
	uint32_t guest_syn;
	struct event *turn, *timer;
	bool ticking;
	unsigned silence; /* timeouts since the guest last made progress */
};

static struct tcp *tcp_of(struct flow *flow)
{
	return CONTAINER_OF(flow, struct tcp, flow);
}

static void destroy(struct tcp *tcp, bool abort)
{
	relay_stop(&tcp->relay);
	origin_free(&tcp->relay.origin);
	flow_finish(&tcp->flow, abort);
	event_free(tcp->turn);
	event_free(tcp->timer);
	free(tcp);
}

static void on_abort(struct flow *flow)
{
	struct tcp *tcp = tcp_of(flow);

	if (tcp->state != DRAINING)
		wire_send_reset(&tcp->relay.wire);
	destroy(tcp, true);
}

static void drain(struct tcp *tcp)
{
	struct origin *origin = &tcp->relay.origin;

	tcp->state = DRAINING;
	flow_unlist(&tcp->flow);
	relay_stop(&tcp->relay);
	event_del(tcp->timer);
	origin_watch(origin, false);
	origin_flush(origin);
	if (origin->closed)
		destroy(tcp, origin->failed);
}

/* A guest that closed, and missed no data, has only forgotten the flow: its upload still counts. */
static void lose_guest(struct tcp *tcp)
{
	const struct relay *relay = &tcp->relay;

	if (relay->origin.closing && relay_delivered(relay))
		drain(tcp);
	else
		destroy(tcp, true);
}

static void start_ticking(struct tcp *tcp)
{
	if (!tcp->ticking)
		timer_arm(tcp->timer, TICK_MS * (1 + tcp->silence / TICKS_PER_SLOWDOWN));
	tcp->ticking = true;
}

static void run_open(struct tcp *tcp, bool waited)
{
	struct relay *relay = &tcp->relay;

	relay_run(relay);
	if (relay_failed(relay)) {
		on_abort(&tcp->flow);
		return;
	}
	unsigned delay = waited ? 0 : relay_ack_delay_ms(relay);
	if (relay->ack_due && delay)
		timer_arm(tcp->turn, delay);
	else if (relay->ack_due)
		relay_send_ack(relay);
	if (relay_finished(relay))
		drain(tcp);
	else if (relay->stack)
		start_ticking(tcp);
}

static void on_turn(UNUSED int fd, short what, void *arg)
{
	struct tcp *tcp = arg;

	if (tcp->state == OPEN)
		run_open(tcp, what & EV_TIMEOUT);
	else if (tcp->state == DRAINING)
		drain(tcp);
	else
		origin_watch(&tcp->relay.origin, false);
}

static void call_guest(struct tcp *tcp)
{
	if (tcp->silence == CALLS_MAX) {
		on_abort(&tcp->flow);
		return;
	}
	if (tcp->silence)
		neighbour_find_guest(tcp->flow.netd, &tcp->flow.key.remote.addr);
	wire_send_syn(&tcp->relay.wire, false);
	timer_arm(tcp->timer, TICK_MS << tcp->silence++);
}

/* A guest forgets a flow that it closed without telling us, and the origin may never close. */
static void probe_guest(struct tcp *tcp, bool was_ticking)
{
	if (!was_ticking) {
		wire_send_probe(&tcp->relay.wire);
		tcp->silence++;
	}
	timer_arm(tcp->timer, PROBE_FIRST_MS << MIN(tcp->silence, PROBE_DOUBLINGS_MAX));
}

static void on_timer(UNUSED int fd, UNUSED short what, void *arg)
{
	struct tcp *tcp = arg;
	struct relay *relay = &tcp->relay;
	bool was_ticking = tcp->ticking;

	tcp->ticking = false;
	if (tcp->state == CALLING) {
		call_guest(tcp);
	} else if (relay_in_flight(relay)) {
		tcp->silence++;
		if (!link_is_held(tcp->flow.netd->link))
			relay_tick(relay);
		run_open(tcp, false);
	} else if (relay->origin.closing) {
		probe_guest(tcp, was_ticking);
	} else {
		relay_rest(relay);
	}
}

static void on_granted(struct flow *flow, int fd)
{
	struct tcp *tcp = tcp_of(flow);

	tcp->state = OPEN;
	if (fd < 0)
		origin_join(&tcp->relay.origin, flow->netd->tlsd, flow->number, tcp->turn);
	else
		origin_open(&tcp->relay.origin, fd, tcp->turn);
	relay_start(&tcp->relay);
	wire_send_syn(&tcp->relay.wire, true);
}

/* The reset follows even an ICMP error, which a guest may take for a passing one. */
static void on_refused(struct flow *flow, int error)
{
	if (error != ECONNREFUSED)
		output_error(flow->netd, &flow->key, error, tcp_of(flow)->guest_syn, 0);
	on_abort(flow);
}

static const struct flow_kind kind = { on_granted, on_refused, on_abort };

static struct tcp *create(struct netd *netd, const struct flow_key *key)
{
	struct tcp *tcp = NEW(struct tcp);

	flow_init(&tcp->flow, netd, &kind, key);
	wire_init(&tcp->relay.wire, &tcp->flow);
	tcp->turn = must(evtimer_new(netd->daemon.base, on_turn, tcp));
	tcp->timer = must(evtimer_new(netd->daemon.base, on_timer, tcp));
	tcp->flow.waiter.resume = tcp->turn;
	return tcp;
}

void tcp_accept(struct netd *netd, const struct flow_key *key, uint64_t id, int fd)
{
	struct tcp *tcp = create(netd, key);

	tcp->state = CALLING;
	flow_adopt(&tcp->flow, id);
	origin_open(&tcp->relay.origin, fd, tcp->turn);
	call_guest(tcp);
}

static void reset_stranger(struct netd *netd, const struct flow_key *key,
			   const struct segment *segment)
{
	struct segment reset = { .seq = segment->ack, .flags = TH_RST };

	if (segment->flags & TH_RST)
		return;
	if (!(segment->flags & TH_ACK))
		reset = (struct segment){ .ack = segment->seq + segment->data.len +
						 !!(segment->flags & TH_SYN) +
						 !!(segment->flags & TH_FIN),
					  .flags = TH_RST | TH_ACK };
	output_tcp_control(netd, key, reset);
}

static int take_syn(struct netd *netd, struct tcp *tcp, const struct flow_key *key,
		    const struct segment *syn)
{
	if (tcp && tcp->state != CALLING && syn->seq == tcp->guest_syn) {
		if (tcp->state == OPEN)
			wire_send_syn(&tcp->relay.wire, true);
		return 0;
	}
	if (tcp)
		lose_guest(tcp);
	if (!flow_may_ask(netd))
		return -ENOBUFS;
	tcp = create(netd, key);
	tcp->guest_syn = syn->seq;
	wire_take_syn(&tcp->relay.wire, syn);
	flow_ask(&tcp->flow);
	return 0;
}

/* A closed port in the guest becomes a reset for the peer, not a clean end. */
static void take_answer(struct tcp *tcp, const struct segment *segment)
{
	struct wire *wire = &tcp->relay.wire;

	if (!(segment->flags & TH_ACK) || segment->ack != wire->sent) {
		reset_stranger(tcp->flow.netd, &tcp->flow.key, segment);
	} else if (segment->flags & TH_RST) {
		destroy(tcp, true);
	} else if (segment->flags & TH_SYN) {
		tcp->state = OPEN;
		tcp->guest_syn = segment->seq;
		tcp->silence = 0;
		event_del(tcp->timer);
		wire_take_syn(wire, segment);
		relay_start(&tcp->relay);
		wire_send_ack(wire);
		event_active(tcp->turn, 0, 0);
	}
}

/* The number before `received` is that of a FIN, which some guests repeat in their reset. */
static void take_reset(struct tcp *tcp, const struct segment *segment)
{
	const struct wire *wire = &tcp->relay.wire;

	if (segment->seq - (wire->told_received - 1) <= wire->edge - wire->told_received + 2)
		lose_guest(tcp);
	else if (tcp->state == OPEN)
		wire_send_probe(&tcp->relay.wire);
}

static void take_segment(struct tcp *tcp, const struct segment *segment)
{
	if (segment->flags & TH_SYN) {
		wire_send_ack(&tcp->relay.wire);
		return;
	}
	if (relay_input(&tcp->relay, segment)) {
		tcp->ticking &= tcp->silence < TICKS_PER_SLOWDOWN;
		tcp->silence = 0;
	}
	event_active(tcp->turn, 0, 0);
}

int tcp_input(struct netd *netd, const struct packet *packet)
{
	struct segment segment;

	if (segment_parse(packet->payload, &segment) || !segment.destination_port)
		return -EBADMSG;
	struct flow_key key = { .guest = { packet->source, segment.source_port },
				.remote = { packet->destination, segment.destination_port },
				.protocol = PROTOCOL__TCP };
	struct flow *flow = flow_find(netd, &key);
	struct tcp *tcp = flow ? tcp_of(flow) : NULL;

	if ((segment.flags & ~TH_PUSH) == TH_SYN)
		return take_syn(netd, tcp, &key, &segment);
	if (!tcp)
		reset_stranger(netd, &key, &segment);
	else if (tcp->state == CALLING)
		take_answer(tcp, &segment);
	else if (segment.flags & TH_RST)
		take_reset(tcp, &segment);
	else if (tcp->state == OPEN && segment.flags & TH_ACK)
		take_segment(tcp, &segment);
	return 0;
}

int tcp_on_handover(struct ipc_message *message)
{
	const Handover *handover = message->body;
	struct flow *flow = flow_find_id(message->arg, handover->id);

	if (!flow)
		return 0;
	if (flow->kind != &kind || !tcp_of(flow)->relay.origin.strand || message->fds[0] < 0)
		return -EBADMSG;
	origin_replace(&tcp_of(flow)->relay.origin, fd_move(&message->fds[0]), handover->written);
	event_active(tcp_of(flow)->turn, 0, 0);
	return 0;
}
