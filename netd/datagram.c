/* Distrusts the guest, and the peers that answer it. */
#include "netd/datagram.h"

#include <errno.h>
#include <netinet/udp.h>
#include <stdlib.h>

#include "common/timer.h"
#include "netd/output.h"

#define OUTBOUND_IDLE_MS 120000
#define INBOUND_IDLE_MS 60000
#define ECHO_IDLE_MS 10000
/* A refusal is remembered, so that a denied stream of datagrams is not a stream of questions. */
#define REFUSAL_MS 1000
#define REFUSALS_MAX 4096
/* What waits for a socket, for room in one, or for the end of the turn. */
#define FLOW_QUEUE_MAX (1024 * 1024)
#define ALL_QUEUES_MAX (8 * 1024 * 1024)
#define DATAGRAMS_PER_TURN 64
/* No path is too narrow for this much, so the socket's mode does not matter. */
#define ALWAYS_FITS 512
#define ECHO_ID_AT 4
/* The most that the kernel cuts up from one write. */
#define RUN_DATAGRAMS_MAX 64
#define RUN_BYTES_MAX 65000

struct datagram_flow {
	struct flow flow;
	int fd;
	struct event *readable, *writable, *expiry;
	int64_t idle_ms, used_at;
	bool refused;
	bool singly;	    /* the socket cannot take a run of datagrams in one write */
	bool dont_fragment; /* as the socket is set now */
	int cut_at;
	uint32_t quote;	  /* for errors, which come without the datagram that caused them */
	struct buf queue; /* for each: whether not to fragment, a length and the bytes */
};

/* What one write sends. */
struct run {
	struct reader bytes;
	int cut_at;
	bool dont_fragment;
	uint8_t space[RUN_BYTES_MAX];
};

static struct datagram_flow *datagram_of(struct flow *flow)
{
	return CONTAINER_OF(flow, struct datagram_flow, flow);
}

static void dequeue(struct datagram_flow *self, size_t len)
{
	self->flow.netd->held.datagram_bytes -= len;
	buf_consume(&self->queue, len);
	if (!self->queue.len)
		buf_free(&self->queue);
}

static void destroy(struct flow *flow)
{
	struct datagram_flow *self = datagram_of(flow);

	event_drop(&self->readable);
	event_drop(&self->writable);
	event_drop(&self->expiry);
	fd_close(&self->fd);
	dequeue(self, self->queue.len);
	flow->netd->held.refusals -= self->refused;
	flow_finish(flow, false);
	free(self);
}

static bool is_ipv4(const struct datagram_flow *self)
{
	return addr_is_ipv4(&self->flow.key.remote.addr);
}

static void report(struct datagram_flow *self, int error)
{
	int mtu = 0;

	if (error == EMSGSIZE &&
	    getsockopt(self->fd, is_ipv4(self) ? IPPROTO_IP : IPPROTO_IPV6,
		       is_ipv4(self) ? IP_MTU : IPV6_MTU, &mtu, &(socklen_t){ sizeof(mtu) }))
		return;
	output_error(self->flow.netd, &self->flow.key, error, self->quote, mtu);
}

/* The two families number their modes alike. A published port's socket has none, and needs none. */
static void set_dont_fragment(struct datagram_flow *self, bool dont_fragment)
{
	int mode = dont_fragment ? IP_PMTUDISC_DO : IP_PMTUDISC_WANT;

	if (self->dont_fragment != dont_fragment)
		setsockopt(self->fd, is_ipv4(self) ? IPPROTO_IP : IPPROTO_IPV6,
			   is_ipv4(self) ? IP_MTU_DISCOVER : IPV6_MTU_DISCOVER, &mode,
			   sizeof(mode));
	self->dont_fragment = dont_fragment;
}

/* Has the kernel cut each write into datagrams of this size, or with 0 leave it whole. */
static int set_cut(struct datagram_flow *self, int size)
{
	if (size != self->cut_at && setsockopt(self->fd, SOL_UDP, UDP_SEGMENT, &size, sizeof(size)))
		return -errno;
	self->cut_at = size;
	return 0;
}

/* Takes from `queue` one datagram, and any like it that follow. */
static void take_run(struct reader *queue, bool singly, struct run *run)
{
	run->dont_fragment = reader_u8(queue);
	run->bytes = reader_vec16(queue);
	run->cut_at = 0;

	size_t size = run->bytes.len;
	for (size_t count = 1; !singly && size && count < RUN_DATAGRAMS_MAX; count++) {
		struct reader rest = *queue;
		bool dont_fragment = reader_u8(&rest);
		struct reader next = reader_vec16(&rest);

		if (next.len != size || dont_fragment != run->dont_fragment ||
		    run->bytes.len + size > RUN_BYTES_MAX)
			return;
		if (count == 1)
			memcpy(run->space, run->bytes.data, size);
		memcpy(run->space + run->bytes.len, next.data, size);
		run->bytes = reader_of(run->space, run->bytes.len + size);
		run->cut_at = size;
		*queue = rest;
	}
}

static int send_run(struct datagram_flow *self, const struct run *run)
{
	if (run->bytes.len > ALWAYS_FITS)
		set_dont_fragment(self, run->dont_fragment);
	int err = set_cut(self, run->cut_at);
	if (err)
		return err;
	if (send(self->fd, run->bytes.data, run->bytes.len, MSG_NOSIGNAL) < 0)
		return -errno;
	self->flow.bytes_sent += run->bytes.len;
	return 0;
}

static void on_writable(UNUSED int fd, UNUSED short what, void *arg)
{
	struct datagram_flow *self = arg;
	struct run run;

	while (self->queue.len) {
		struct reader queue = buf_reader(&self->queue);

		take_run(&queue, self->singly, &run);
		int err = send_run(self, &run);
		if (err == -EAGAIN) {
			event_add(self->writable, NULL);
			return;
		}
		if (err)
			report(self, -err);
		if (err && run.cut_at)
			self->singly = true;
		else
			dequeue(self, self->queue.len - queue.len);
	}
}

static int enqueue(struct datagram_flow *self, struct reader data, bool dont_fragment)
{
	size_t *held = &self->flow.netd->held.datagram_bytes;
	size_t before = self->queue.len;

	if (before >= FLOW_QUEUE_MAX || *held >= ALL_QUEUES_MAX)
		return -ENOBUFS;
	buf_add_uint(&self->queue, dont_fragment, 1);
	buf_add_uint(&self->queue, data.len, 2);
	buf_add(&self->queue, data.data, data.len);
	*held += self->queue.len - before;
	return 0;
}

static void pass_to_guest(struct datagram_flow *self, uint8_t *data, size_t len)
{
	const struct flow_key *key = &self->flow.key;

	self->flow.bytes_received += len;
	if (key->protocol == PROTOCOL__UDP) {
		output_udp(self->flow.netd, key, data, len);
	} else if (len >= DATAGRAM_HEADER_SIZE) {
		/* A ping socket puts in an identifier of its own. */
		put_u16(data + ECHO_ID_AT, key->guest.port);
		output_icmp(self->flow.netd, &key->remote.addr, &key->guest.addr, data, len);
	}
}

static void on_readable(UNUSED int fd, short what, void *arg)
{
	struct datagram_flow *self = arg;
	uint8_t space[DATAGRAM_HEADER_SIZE + PACKET_MAX];
	uint8_t *data = space + DATAGRAM_HEADER_SIZE;

	/* The link has room again. */
	if (!what)
		event_add(self->readable, NULL);
	for (int i = 0; i < DATAGRAMS_PER_TURN; i++) {
		if (!link_may_send(self->flow.netd->link, &self->flow.waiter)) {
			event_del(self->readable);
			break;
		}
		ssize_t got = recv(self->fd, data, PACKET_MAX, 0);
		if (got < 0) {
			report(self, errno);
			break;
		}
		pass_to_guest(self, data, got);
	}
	self->used_at = now_ms();
}

static void on_expiry(UNUSED int fd, UNUSED short what, void *arg)
{
	struct datagram_flow *self = arg;
	int64_t left = self->used_at + self->idle_ms - now_ms();

	if (left > 0 && !self->refused)
		timer_arm(self->expiry, left);
	else
		destroy(&self->flow);
}

static void on_granted(struct flow *flow, int fd)
{
	struct datagram_flow *self = datagram_of(flow);
	struct event_base *base = flow->netd->daemon.base;

	self->fd = fd;
	self->readable = must(event_new(base, fd, EV_READ | EV_PERSIST, on_readable, self));
	self->writable = must(event_new(base, fd, EV_WRITE, on_writable, self));
	flow->waiter.resume = self->readable;
	event_add(self->readable, NULL);
	on_writable(fd, 0, self);
}

static void on_refused(struct flow *flow, int error)
{
	struct datagram_flow *self = datagram_of(flow);

	report(self, error);
	dequeue(self, self->queue.len);
	self->refused = true;
	if (++flow->netd->held.refusals > REFUSALS_MAX)
		destroy(flow);
	else
		timer_arm(self->expiry, REFUSAL_MS);
}

static const struct flow_kind kind = { on_granted, on_refused, destroy };

static struct datagram_flow *create(struct netd *netd, const struct flow_key *key, int64_t idle_ms)
{
	struct datagram_flow *self = NEW(struct datagram_flow);

	flow_init(&self->flow, netd, &kind, key);
	self->fd = -1;
	self->singly = key->protocol != PROTOCOL__UDP;
	self->idle_ms = idle_ms;
	self->used_at = now_ms();
	self->expiry = must(evtimer_new(netd->daemon.base, on_expiry, self));
	timer_arm(self->expiry, idle_ms);
	return self;
}

static uint32_t quote_of(const struct flow_key *key, struct reader data)
{
	if (key->protocol == PROTOCOL__UDP)
		return (DATAGRAM_HEADER_SIZE + data.len) << 16;
	reader_take(&data, ECHO_ID_AT);
	return reader_u32(&data);
}

int datagram_input(struct netd *netd, const struct flow_key *key, struct reader data,
		   bool dont_fragment)
{
	struct flow *flow = flow_find(netd, key);

	if (!flow) {
		if (!flow_may_ask(netd))
			return -ENOBUFS;
		int64_t idle_ms = key->protocol == PROTOCOL__UDP ? OUTBOUND_IDLE_MS : ECHO_IDLE_MS;

		flow = &create(netd, key, idle_ms)->flow;
		flow_ask(flow);
	}
	struct datagram_flow *self = datagram_of(flow);
	if (self->refused)
		return 0;
	self->used_at = now_ms();
	self->quote = quote_of(key, data);
	if (self->fd >= 0 && !self->queue.len)
		event_active(self->writable, EV_WRITE, 0);
	return enqueue(self, data, dont_fragment);
}

void datagram_accept(struct netd *netd, const struct flow_key *key, uint64_t id, int fd)
{
	struct flow *flow = &create(netd, key, INBOUND_IDLE_MS)->flow;

	flow_adopt(flow, id);
	on_granted(flow, fd);
}

void datagram_forget_refusals(struct netd *netd)
{
	TABLE_FOREACH(node, &netd->flows.by_key) {
		struct flow *flow = CONTAINER_OF(node, struct flow, by_key);

		if (flow->kind == &kind && datagram_of(flow)->refused)
			destroy(flow);
	}
}
