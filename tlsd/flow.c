/*
 * A flow from its first bytes until it is relayed, piped to dnsd or served as HTTP. Distrusts the
 * guest: nothing is signed or sent on before policyd has judged the name that it gave.
 */
#include <errno.h>
#include <stdlib.h>
#include <time.h>

#include "common/http/budget.h"
#include "common/timer.h"
#include "tlsd/tlsd.h"

static void on_deadline(UNUSED int fd, UNUSED short what, void *arg)
{
	struct flow *flow = arg;

	wire_revoke(flow->wire->set, flow->wire->id);
}

static void start_deadline(struct flow *flow)
{
	if (flow->deadline)
		return;
	flow->deadline = must(evtimer_new(flow->tlsd->daemon.base, on_deadline, flow));
	timer_arm(flow->deadline, FLOW_OPENING_MS);
}

void flow_identify(struct flow *flow, Wire wire)
{
	Identify identify = IDENTIFY__INIT;

	identify.id = flow->wire->id;
	identify.wire = wire;
	identify.name = flow->route.name.text;
	flow->identifying = true;
	ipc_send(flow->tlsd->daemon.policyd, &identify.base);
}

static void await_treatment(struct flow *flow, Wire wire)
{
	flow->stage = FLOW_IDENTIFYING;
	flow->route.tls = wire == WIRE__TLS;
	flow->route.sni = flow->route.name.len > 0;
	event_drop(&flow->deadline);
	wire_pause(flow->wire, true);
	flow_identify(flow, wire);
}

static void serve(struct flow *flow, bool http2)
{
	flow->stage = FLOW_SERVING;
	/* An HTTP/2 client may open a connection long before it has a request. */
	if (http2)
		event_drop(&flow->deadline);
	request_serve(flow, http2);
}

static void on_input(void *arg, struct reader *bytes)
{
	struct flow *flow = arg;
	bool outermost = flow->stage == FLOW_SNIFFING;
	struct hostname sni = { 0 };

	if (!outermost && flow->stage != FLOW_DECRYPTING)
		return;
	enum sniffed sniffed = sniff(&flow->sniffer, *bytes, flow->wire->eof, &sni);
	start_deadline(flow);
	budget_count(&flow->counted, sniffed == SNIFFED_NOTHING_YET ? flow->sniffer.hello.len : 0);
	if (sniffed == SNIFFED_NOTHING_YET)
		return;
	sniffer_free(&flow->sniffer);
	if (sniffed == SNIFFED_HTTP1 || sniffed == SNIFFED_HTTP2) {
		serve(flow, sniffed == SNIFFED_HTTP2);
	} else if (outermost && !flow->route.h2c && sniffed != SNIFFED_MALFORMED) {
		flow->route.name = sni;
		await_treatment(flow, sniffed == SNIFFED_TLS ? WIRE__TLS : WIRE__OPAQUE);
	} else if (bytes->len) {
		wire_abort(flow->wire);
	} else {
		wire_finish(flow->wire);
	}
}

static void on_secured(void *arg)
{
	struct flow *flow = arg;

	event_drop(&flow->deadline);
	if (flow->far_fd >= 0)
		pipe_start(flow->wire, fd_move(&flow->far_fd));
}

static void on_failed(void *arg, UNUSED const char *why)
{
	struct flow *flow = arg;

	event_drop(&flow->far_writable);
}

static void destroy(void *owner)
{
	struct flow *flow = owner;

	event_drop(&flow->deadline);
	event_drop(&flow->far_writable);
	fd_close(&flow->far_fd);
	budget_count(&flow->counted, 0);
	sniffer_free(&flow->sniffer);
	free(flow->authority);
	free(flow);
}

int flow_on_guest_stream(struct ipc_message *message)
{
	static const struct wire_ops ops = {
		.input = on_input,
		.failed = on_failed,
		.secured = on_secured,
	};
	struct tlsd *tlsd = message->arg;
	const GuestStream *stream = message->body;
	struct endpoint to;

	if (endpoint_from_wire(stream->address, stream->port, &to) || !stream->id ||
	    wire_find(tlsd->proxy.wires, stream->id))
		return -EBADMSG;
	struct flow *flow = NEW(struct flow);
	flow->tlsd = tlsd;
	flow->far_fd = -1;
	flow->sniffer.intercepted = policy_intercepts_port(tlsd->proxy.policy, to.port);
	flow->route.to = to;
	flow->route.flow = stream->id;
	TAILQ_INIT(&flow->awaiting_identity);
	flow->wire = wire_join(tlsd->proxy.wires, tlsd->netd, stream->id, &ops, flow);
	flow->wire->on_free = destroy;
	flow->wire->owner = flow;
	return 0;
}

/* A flow may have ended while a message about it was on its way. */
static struct flow *find_flow(const struct ipc_message *message, uint64_t id)
{
	const struct tlsd *tlsd = message->arg;
	const struct wire *wire = wire_find(tlsd->proxy.wires, id);

	return wire ? wire->owner : NULL;
}

int flow_on_origin_spoke(struct ipc_message *message)
{
	const OriginSpoke *spoke = message->body;
	struct flow *flow = find_flow(message, spoke->id);

	if (flow && flow->stage == FLOW_SNIFFING && !flow->wire->in.len)
		await_treatment(flow, WIRE__OPAQUE);
	return 0;
}

static void relay(UNUSED int fd, UNUSED short what, void *arg)
{
	struct flow *flow = arg;
	struct buf *read = &flow->wire->in;
	ssize_t sent = read->len ? send(flow->far_fd, read->data, read->len, MSG_NOSIGNAL) : 0;
	Relayed relayed = RELAYED__INIT;

	if (sent < 0 && errno != EAGAIN) {
		wire_abort(flow->wire);
		return;
	}
	buf_consume(read, MAX(sent, 0));
	flow->relayed += MAX(sent, 0);
	event_drop(&flow->far_writable);
	if (read->len) {
		flow->far_writable = must(
			event_new(flow->tlsd->daemon.base, flow->far_fd, EV_WRITE, relay, flow));
		event_add(flow->far_writable, NULL);
		return;
	}
	relayed.id = flow->wire->id;
	relayed.written = flow->relayed;
	ipc_send(flow->tlsd->daemon.policyd, &relayed.base);
	wire_forget(flow->wire);
}

/* An h2c origin speaks first. Relaying for that reason would let the guest name any host. */
static void relay_unless_h2c(struct flow *flow)
{
	uint8_t greeting[SNIFF_GREETING_SIZE];
	ssize_t got =
		flow->wire->in.len ? 0 : recv(flow->far_fd, greeting, sizeof(greeting), MSG_PEEK);

	if (flow->wire->eof || !sniff_is_http2_greeting(reader_of(greeting, MAX(got, 0)))) {
		flow->stage = FLOW_RELAYING;
		relay(flow->far_fd, EV_WRITE, flow);
		return;
	}
	fd_close(&flow->far_fd);
	flow->stage = FLOW_SNIFFING;
	flow->identified = false;
	flow->route.h2c = true;
	wire_pause(flow->wire, false);
}

static struct hostname leaf_subject(const struct flow *flow)
{
	struct hostname subject = flow->route.name;

	if (!subject.len)
		memcpy(subject.text, addr_text(&flow->route.to.addr).text, INET6_ADDRSTRLEN);
	return subject;
}

static void shake_hands(struct flow *flow, SSL *ssl)
{
	flow->stage = FLOW_DECRYPTING;
	wire_pause(flow->wire, false);
	wire_start_tls(flow->wire, ssl);
}

static void decrypt(struct flow *flow)
{
	struct leaves *leaves = &flow->tlsd->leaves;
	SSL *ssl = leaves_use(leaves, leaf_subject(flow).text, time(NULL));
	SignLeaf request = SIGN_LEAF__INIT;

	start_deadline(flow);
	if (ssl) {
		shake_hands(flow, ssl);
		return;
	}
	flow->stage = FLOW_SIGNING;
	request.ticket = request.flow = flow->wire->id;
	request.public_key = leaves_public_key(leaves);
	ipc_send(flow->tlsd->daemon.policyd, &request.base);
}

int flow_on_leaf(struct ipc_message *message)
{
	const Leaf *leaf = message->body;
	struct flow *flow = find_flow(message, leaf->ticket);

	if (!flow || flow->stage != FLOW_SIGNING)
		return 0;
	SSL *ssl = leaves_add(&flow->tlsd->leaves, leaf_subject(flow).text, leaf, time(NULL));
	if (ssl)
		shake_hands(flow, ssl);
	else
		wire_abort(flow->wire);
	return 0;
}

int flow_on_identified(struct ipc_message *message)
{
	const Identified *answer = message->body;
	struct flow *flow = find_flow(message, answer->id);
	bool inspect = answer->treatment == IDENTIFIED__TREATMENT__INSPECT;

	if (!flow)
		return 0;
	if (!flow->identifying || inspect != (message->fds[0] < 0))
		return -EBADMSG;
	flow->identifying = false;
	flow->identified = true;
	flow->route.pinned = answer->pinned;
	flow->far_fd = fd_move(&message->fds[0]);
	if (flow->stage == FLOW_SERVING && inspect) {
		gate_retry(&flow->awaiting_identity);
	} else if (flow->stage == FLOW_SERVING) {
		wire_revoke(flow->wire->set, flow->wire->id);
	} else if (answer->treatment == IDENTIFIED__TREATMENT__RELAY) {
		relay_unless_h2c(flow);
	} else if (flow->route.tls) {
		decrypt(flow);
	} else {
		wire_abort(flow->wire);
	}
	return 0;
}
