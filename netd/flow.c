/* Trusts policyd. Bounds what the guest can have waiting for it. */
#include "netd/flow.h"

#include <errno.h>

#include "common/timer.h"

#define BACKLOG_MAX (64 * 1024)
/* At the cap on flows, a new one waits so long for another to end before policyd refuses it. */
#define QUEUE_MS 900

struct flow *flow_find(const struct netd *netd, const struct flow_key *key)
{
	return TABLE_FIND(&netd->flows.by_key, key, sizeof(*key), struct flow, by_key);
}

static struct flow *find_number(const struct table *table, uint64_t number)
{
	return TABLE_FIND(table, &number, sizeof(number), struct flow, by_number);
}

struct flow *flow_find_id(const struct netd *netd, uint64_t id)
{
	return find_number(&netd->flows.by_id, id);
}

bool flow_may_ask(const struct netd *netd)
{
	return netd->flows.by_ticket.count + netd->flows.queued < FLOW_PENDING_MAX &&
	       ipc_backlog(netd->daemon.policyd) < BACKLOG_MAX;
}

void flow_init(struct flow *flow, struct netd *netd, const struct flow_kind *kind,
	       const struct flow_key *key)
{
	flow->netd = netd;
	flow->kind = kind;
	flow->key = *key;
	flow->listed = true;
	flow->far_end = -1;
	table_add(&netd->flows.by_key, &flow->by_key, &flow->key, sizeof(flow->key));
}

void flow_unlist(struct flow *flow)
{
	if (flow->listed)
		table_remove(&flow->netd->flows.by_key, &flow->by_key);
	flow->listed = false;
}

static void leave_state(struct flow *flow)
{
	struct flows *flows = &flow->netd->flows;

	if (flow->state == FLOW_QUEUED) {
		TAILQ_REMOVE(&flows->queue, flow, in_queue);
		flows->queued--;
	} else if (flow->state != FLOW_NO_SOCKET) {
		table_remove(flow->state == FLOW_ASKED ? &flows->by_ticket : &flows->by_id,
			     &flow->by_number);
		if (flows->queued)
			event_active(flows->admit, 0, 0);
	}
	flow->state = FLOW_NO_SOCKET;
}

static void send_open(struct flow *flow)
{
	struct flows *flows = &flow->netd->flows;
	OpenFlow open = OPEN_FLOW__INIT;

	leave_state(flow);
	flow->state = FLOW_ASKED;
	flow->number = ++flows->last_ticket;
	table_add(&flows->by_ticket, &flow->by_number, &flow->number, sizeof(flow->number));
	open.ticket = flow->number;
	open.protocol = flow->key.protocol;
	open.address = addr_to_wire(&flow->key.remote.addr);
	open.port = flow->key.remote.port;
	open.guest_port = flow->key.guest.port;
	ipc_send(flow->netd->daemon.policyd, &open.base);
}

static bool has_room(const struct flows *flows)
{
	return !flows->max || flows->by_id.count + flows->by_ticket.count < flows->max;
}

static void on_admit(UNUSED int fd, UNUSED short what, void *arg)
{
	struct flows *flows = arg;
	int64_t now = now_ms();
	struct flow *flow;

	while ((flow = TAILQ_FIRST(&flows->queue)) &&
	       (has_room(flows) || flow->queued_until <= now))
		send_open(flow);
	if (flow)
		timer_arm(flows->admit, flow->queued_until - now);
}

void flow_ask(struct flow *flow)
{
	struct flows *flows = &flow->netd->flows;

	/* Lookups over TCP do not count against the cap. */
	if ((!flows->queued && has_room(flows)) || flow->key.remote.port == DNS_PORT) {
		send_open(flow);
		return;
	}
	flow->state = FLOW_QUEUED;
	flow->queued_until = now_ms() + QUEUE_MS;
	TAILQ_INSERT_TAIL(&flows->queue, flow, in_queue);
	flows->queued++;
	event_active(flows->admit, 0, 0);
}

void flow_adopt(struct flow *flow, uint64_t id)
{
	flow->state = FLOW_GRANTED;
	flow->number = id;
	table_add(&flow->netd->flows.by_id, &flow->by_number, &flow->number, sizeof(flow->number));
}

static void release(struct netd *netd, uint64_t id, bool abort, uint64_t sent, uint64_t received)
{
	Release message = RELEASE__INIT;

	message.id = id;
	message.abort = abort;
	message.bytes_sent = sent;
	message.bytes_received = received;
	ipc_send(netd->daemon.policyd, &message.base);
}

void flow_decline(struct netd *netd, uint64_t id)
{
	release(netd, id, true, 0, 0);
}

void flow_finish(struct flow *flow, bool abort)
{
	fd_close(&flow->far_end);
	if (flow->state == FLOW_GRANTED)
		release(flow->netd, flow->number, abort, flow->bytes_sent, flow->bytes_received);
	link_cancel(flow->netd->link, &flow->waiter);
	flow_unlist(flow);
	leave_state(flow);
}

int flow_on_grant(struct ipc_message *message)
{
	struct netd *netd = message->arg;
	const Grant *grant = message->body;
	struct flow *flow = find_number(&netd->flows.by_ticket, grant->ticket);

	if (!grant->error &&
	    (grant->to_tlsd != (message->fds[0] < 0) || flow_find_id(netd, grant->id) ||
	     (grant->to_tlsd && flow && flow->key.protocol != PROTOCOL__TCP)))
		return -EBADMSG;
	if (!flow) {
		if (!grant->error)
			flow_decline(netd, grant->id);
		return 0;
	}
	leave_state(flow);
	if (grant->error) {
		flow->kind->refused(flow, grant->error);
		return 0;
	}
	flow_adopt(flow, grant->id);
	flow->far_end = fd_move(&message->fds[1]);
	flow->kind->granted(flow, fd_move(&message->fds[0]));
	return 0;
}

int flow_on_revoke(struct ipc_message *message)
{
	const Revoke *revoke = message->body;
	struct flow *flow = flow_find_id(message->arg, revoke->id);

	if (flow)
		flow->kind->abort(flow);
	return 0;
}

void flows_abort(struct netd *netd)
{
	TABLE_FOREACH(node, &netd->flows.by_key) {
		struct flow *flow = CONTAINER_OF(node, struct flow, by_key);

		flow->kind->abort(flow);
	}
}

void flows_init(struct netd *netd)
{
	TAILQ_INIT(&netd->flows.queue);
	netd->flows.admit = must(evtimer_new(netd->daemon.base, on_admit, &netd->flows));
}
