/*
 * Distrusts netd and tlsd. A flow whose first bytes matter is dialled before the guest's connect
 * succeeds, so that an unreachable origin fails it. That socket stays here, unread, until tlsd
 * has said what the flow is; then it goes to netd, tlsd or secretd, and only to that one.
 */
#include "policyd/flow.h"

#include <errno.h>

#include "common/timer.h"
#include "policyd/audit.h"
#include "policyd/origin.h"
#include "policyd/peers.h"
#include "policyd/pins.h"
#include "policyd/record.h"
#include "policyd/site.h"
#include "policyd/sockets.h"
#include "proto/flow.pb-c.h"

/* How long a socket dialled for a decrypted flow waits to be asked for. */
#define SPARE_MS 10000
/* How long a flow that could only be refused as opaque waits for the guest's first bytes. */
#define GUEST_GRACE_MS 1000

static struct ipc *netd(const struct grant *grant)
{
	return peer_channel(grant->policyd, ROLE__NETD);
}

struct grant *flow_new(struct policyd *policyd, enum grant_kind kind, Protocol protocol,
		       const struct endpoint *to)
{
	size_t cap = policy_settings(policyd->policy)->max_connections;
	bool lookup = kind == GRANT_FLOW &&
		      policy_service(policyd->policy, protocol, to->port) != SERVICE_NONE;
	size_t max = cap && !lookup ? MIN(cap, FLOWS_MAX) : FLOWS_MAX;

	if (grants_flow_count(policyd) >= max) {
		record_overflow(policyd, protocol, to, max);
		return NULL;
	}
	struct grant *grant = grant_new(policyd, kind, ROLE__NETD, protocol, to);
	grant->forget = record_close;
	return grant;
}

static void send_stream(struct grant *grant, Role role, int fd)
{
	GuestStream stream = GUEST_STREAM__INIT;

	stream.id = grant->id;
	stream.address = addr_to_wire(&grant->to.addr);
	stream.port = grant->to.port;
	grant->holders |= 1U << role;
	ipc_send_fds(peer_need(grant->policyd, role), &stream.base, &fd, fd >= 0);
}

static struct decision judge(const struct grant *grant)
{
	struct policyd *policyd = grant->policyd;
	struct flow_question question = grant_question(grant);

	if (grant->service == SERVICE_BLOCKED)
		return (struct decision){ .verdict = VERDICT_DENY,
					  .obstacle = OBSTACLE_FIXED,
					  .rule = "built-in",
					  .reason =
						  "this name protocol would go round the policy" };
	if (grant->service != SERVICE_NONE)
		return (struct decision){ .verdict = VERDICT_PEEK };
	return policy_judge_flow(policyd->policy, site_now(policyd), &question);
}

static bool refuses_opaque(const struct grant *grant)
{
	struct grant opaque = *grant;

	opaque.wire = WIRE__OPAQUE;
	return judge(&opaque).verdict != VERDICT_ALLOW;
}

static void on_spare_event(UNUSED int fd, short what, void *arg)
{
	struct grant *grant = arg;
	OriginSpoke spoke = ORIGIN_SPOKE__INIT;

	event_drop(&grant->watch);
	/* An h2c origin speaks first, and must not get its guest refused for being slower. */
	if (what & EV_READ && grant->wire == WIRE__UNSEEN && refuses_opaque(grant)) {
		grant->watch =
			must(evtimer_new(grant->policyd->daemon.base, on_spare_event, grant));
		timer_arm(grant->watch, GUEST_GRACE_MS);
		return;
	}
	if (grant->wire != WIRE__UNSEEN) {
		socket_finish(&grant->socket, grant->protocol);
		return;
	}
	spoke.id = grant->id;
	ipc_send(peer_channel(grant->policyd, ROLE__TLSD), &spoke.base);
}

static void join_dnsd(struct grant *grant)
{
	int err = socket_pair(SOCK_STREAM, grant->ends);

	if (err) {
		grant_fail(grant, netd(grant), err);
		return;
	}
	grant_hand_over(grant, netd(grant), false);
	send_stream(grant, ROLE__DNSD, grant->ends[FAR_END]);
}

static void join_tlsd(struct grant *grant)
{
	send_stream(grant, ROLE__TLSD, -1);
	grant_hand_over(grant, netd(grant), false);
	if (grant->socket >= 0) {
		grant->watch = must(event_new(grant->policyd->daemon.base, grant->socket, EV_READ,
					      on_spare_event, grant));
		event_add(grant->watch, NULL);
	}
}

static void explain_ping_failure(struct policyd *policyd)
{
	static bool explained;

	if (!explained)
		audit_process(policyd, "the host allows no ping sockets, so echo is not relayed; "
				       "widen the sysctl net.ipv4.ping_group_range");
	explained = true;
}

static void on_dialled(struct grant *grant, int err)
{
	if (err == -EACCES && grant->protocol == PROTOCOL__ICMP)
		explain_ping_failure(grant->policyd);
	if (err)
		grant_fail(grant, netd(grant), err);
	else if (grant->verdict == VERDICT_PEEK)
		join_tlsd(grant);
	else
		grant_hand_over(grant, netd(grant), false);
}

static void open_flow(struct grant *grant)
{
	struct decision decision = judge(grant);

	grant->verdict = decision.verdict == VERDICT_INSPECT ? VERDICT_PEEK : decision.verdict;
	if (grant->verdict != VERDICT_PEEK)
		record_verdict(grant, &decision, false);

	if (grant->verdict == VERDICT_DENY)
		grant_fail(grant, netd(grant), -EACCES);
	else if (grant->service == SERVICE_DNS)
		join_dnsd(grant);
	else if (grant->verdict == VERDICT_PEEK &&
		 (grant->service != SERVICE_NONE || decision.no_dial ||
		  origin_is_connected(grant->policyd, &grant->to)))
		join_tlsd(grant);
	else
		grant_dial(grant, on_dialled);
}

int flow_on_open(struct ipc_message *message)
{
	const OpenFlow *request = message->body;
	struct policyd *policyd = message->arg;
	struct endpoint to;

	if (endpoint_from_wire(request->address, request->port, &to) ||
	    (unsigned)request->protocol > PROTOCOL__ICMP)
		return -EBADMSG;
	if (request->protocol == PROTOCOL__ICMP)
		to.port = 0;
	enum service service = policy_service(policyd->policy, request->protocol, to.port);
	if (service != SERVICE_NONE && service != SERVICE_BLOCKED &&
	    request->protocol != PROTOCOL__TCP)
		return -EBADMSG;

	struct grant *grant = flow_new(policyd, GRANT_FLOW, request->protocol, &to);
	if (!grant) {
		grant_refuse(message->channel, request->ticket, -ENOBUFS);
		return 0;
	}
	grant->ticket = request->ticket;
	grant->guest_port = request->guest_port;
	grant->service = service;
	open_flow(grant);
	return 0;
}

static void send_identified(const struct grant *grant, Identified__Treatment treatment, int fd)
{
	struct policyd *policyd = grant->policyd;
	Identified answer = IDENTIFIED__INIT;

	answer.id = grant->id;
	answer.treatment = treatment;
	answer.pinned =
		grant->name && pins_have(policyd->pins, &grant->to.addr, grant->name, now_ms());
	ipc_send_fds(peer_channel(policyd, ROLE__TLSD), &answer.base, &fd, fd >= 0);
}

static void on_dialled_for_relay(struct grant *grant, int err)
{
	grant->error = err;
	if (err)
		grant_revoke(grant);
	else
		send_identified(grant, IDENTIFIED__TREATMENT__RELAY, grant->socket);
}

/* The leaf names the SNI only if that could be looked up; otherwise it names the address. */
static void serve_dns_over_tls(struct grant *grant)
{
	struct policyd *policyd = grant->policyd;
	int ends[2];

	if (grant->wire != WIRE__TLS || socket_pair(SOCK_STREAM, ends)) {
		grant_revoke(grant);
		return;
	}
	if (grant->name && policy_judge_lookup(policyd->policy, site_now(policyd), grant->name,
					       NULL, PROTOCOL__TCP)
					   .decision.verdict == VERDICT_DENY)
		grant_set_name(grant, &(struct hostname){ 0 });
	grant->verdict = VERDICT_INSPECT;
	send_stream(grant, ROLE__DNSD, ends[0]);
	send_identified(grant, IDENTIFIED__TREATMENT__DNS, ends[1]);
	fd_close(&ends[0]);
	fd_close(&ends[1]);
}

static void treat(struct grant *grant)
{
	struct decision decision = judge(grant);
	/* Once tlsd has read a request, it has to see all that follow. */
	bool parsed = grant->verdict == VERDICT_INSPECT || grant->wire == WIRE__HTTP;

	record_verdict(grant, &decision, false);
	if (decision.verdict != VERDICT_ALLOW && decision.verdict != VERDICT_INSPECT) {
		grant->verdict = VERDICT_DENY;
		grant_revoke(grant);
	} else if (parsed || decision.verdict == VERDICT_INSPECT) {
		grant->verdict = VERDICT_INSPECT;
		if (grant->watch)
			timer_arm(grant->watch, SPARE_MS);
		else
			socket_finish(&grant->socket, grant->protocol);
		send_identified(grant, IDENTIFIED__TREATMENT__INSPECT, -1);
	} else {
		grant->verdict = VERDICT_ALLOW;
		event_drop(&grant->watch);
		if (grant->socket >= 0)
			on_dialled_for_relay(grant, 0);
		else
			grant_dial(grant, on_dialled_for_relay);
	}
}

int flow_on_identify(struct ipc_message *message)
{
	const Identify *request = message->body;
	struct grant *grant = grant_held(message->arg, request->id, ROLE__TLSD);
	struct hostname name;

	if (hostname_from_wire(request->name, &name) || request->wire == WIRE__UNSEEN ||
	    (unsigned)request->wire > WIRE__HTTP)
		return -EBADMSG;
	if (!grant)
		return 0;
	/* tlsd found that the origin's first words are h2c's, and gives that socket up. */
	if (grant->kind == GRANT_FLOW && grant->verdict == VERDICT_ALLOW &&
	    grant->wire == WIRE__OPAQUE && request->wire == WIRE__HTTP && !grant->watch) {
		socket_revoke(&grant->socket, grant->protocol);
		grant->verdict = VERDICT_PEEK;
	}
	bool first = grant->verdict == VERDICT_PEEK;
	if (grant->kind != GRANT_FLOW ||
	    (!first && (grant->verdict != VERDICT_INSPECT || grant->service != SERVICE_NONE)))
		return -EBADMSG;

	if (first)
		grant->wire = request->wire;
	grant_set_name(grant, &name);
	if (grant->service == SERVICE_DNS_OVER_TLS)
		serve_dns_over_tls(grant);
	else
		treat(grant);
	return 0;
}

int flow_on_relayed(struct ipc_message *message)
{
	const Relayed *relayed = message->body;
	struct grant *grant = grant_held(message->arg, relayed->id, ROLE__TLSD);
	Handover handover = HANDOVER__INIT;

	if (!grant || !(grant->holders & FROM_NETD)) {
		grant_release(message->arg, relayed->id, ROLE__TLSD, true);
		return 0;
	}
	if (grant->kind != GRANT_FLOW || grant->verdict != VERDICT_ALLOW || grant->watch)
		return -EBADMSG;
	handover.id = grant->id;
	handover.written = relayed->written;
	ipc_send_fds(netd(grant), &handover.base, &grant->socket, 1);
	grant->holders = FROM_NETD;
	return 0;
}

/* Whether the grant may go on as it is. */
static struct decision judge_again(const struct grant *grant)
{
	struct policyd *policyd = grant->policyd;
	struct flow_question question = grant_question(grant);

	if (grant->kind == GRANT_ORIGIN || grant->kind == GRANT_RESOLVER)
		return origin_judge(grant);
	if (grant->kind == GRANT_FLOW &&
	    grant->service != policy_service(policyd->policy, grant->protocol, grant->to.port))
		return (struct decision){ .verdict = VERDICT_DENY,
					  .obstacle = OBSTACLE_FIXED,
					  .reason = "this port is no longer served" };
	if (grant->service != SERVICE_NONE || grant->verdict == VERDICT_PEEK)
		return judge(grant);

	struct decision decision =
		policy_judge_open_flow(policyd->policy, site_now(policyd), &question);
	if (decision.verdict == VERDICT_INSPECT && grant->verdict != VERDICT_INSPECT) {
		decision.verdict = VERDICT_DENY;
		decision.obstacle = OBSTACLE_FIXED;
		decision.reason = "it would now be decrypted";
	}
	return decision;
}

void flows_judge_again(struct policyd *policyd)
{
	TABLE_FOREACH(node, grants_all(policyd)) {
		struct grant *grant = grant_of(node);

		if (grant->revoked)
			continue;
		struct decision decision = judge_again(grant);
		if (decision.verdict != VERDICT_DENY)
			continue;
		if (grant->asker == ROLE__NETD)
			record_verdict(grant, &decision, true);
		grant_revoke(grant);
	}
}
