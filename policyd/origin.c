/* Distrusts tlsd, secretd and dnsd: each Dial is judged as if the guest had asked for it. */
#include "policyd/origin.h"

#include <errno.h>
#include <stdlib.h>

#include "common/timer.h"
#include "policyd/lookup.h"
#include "policyd/peers.h"
#include "policyd/pins.h"
#include "policyd/record.h"
#include "policyd/site.h"
#include "policyd/sockets.h"
#include "proto/flow.pb-c.h"

#define DNS_PORT 53

struct origin {
	struct table_node node;
	struct endpoint to;
	size_t connections;
};

static struct origin *find(const struct policyd *policyd, const struct endpoint *to)
{
	return TABLE_FIND(&policyd->origins, to, sizeof(*to), struct origin, node);
}

bool origin_is_connected(const struct policyd *policyd, const struct endpoint *to)
{
	return find(policyd, to) != NULL;
}

static void forget_connection(struct grant *grant)
{
	struct origin *origin = grant->context;

	if (--origin->connections)
		return;
	table_remove(&grant->policyd->origins, &origin->node);
	free(origin);
}

static void count_connection(struct grant *grant)
{
	struct origin *origin = find(grant->policyd, &grant->to);

	if (!origin) {
		origin = NEW(struct origin);
		origin->to = grant->to;
		table_add(&grant->policyd->origins, &origin->node, &origin->to, sizeof(origin->to));
	}
	origin->connections++;
	grant->context = origin;
	grant->forget = forget_connection;
}

static struct decision refusal(const char *reason)
{
	return (struct decision){ .verdict = VERDICT_DENY,
				  .obstacle = OBSTACLE_FIXED,
				  .rule = "built-in",
				  .reason = reason };
}

struct decision origin_judge(const struct grant *grant)
{
	struct policyd *policyd = grant->policyd;
	const struct policy_site *site = site_now(policyd);

	if (grant->kind == GRANT_RESOLVER && lookups_use_resolver(policyd, &grant->to))
		return policy_judge_resolver(policyd->policy, site, grant->protocol, &grant->to);
	if (grant->kind == GRANT_RESOLVER
		    ? grant->to.port != DNS_PORT || site_is_gateway(policyd, &grant->to.addr)
		    : policy_service(policyd->policy, grant->protocol, grant->to.port) !=
			      SERVICE_NONE)
		return refusal("the daemon has no business there");

	struct flow_question question = grant_question(grant);
	struct decision decision = policy_judge_flow(policyd->policy, site, &question);
	if (decision.verdict != VERDICT_DENY && decision.no_dial)
		return refusal("every request to it is refused");
	/* The guest gets no secret there, and no request rule would limit tlsd's use of one. */
	if (grant->asker == ROLE__SECRETD && grant->wire == WIRE__TLS &&
	    decision.verdict == VERDICT_ALLOW)
		return refusal("TLS to it is not decrypted");
	return decision;
}

static void on_dialled(struct grant *grant, int err)
{
	struct policyd *policyd = grant->policyd;
	struct ipc *channel = peer_channel(policyd, grant->asker);

	if (err) {
		grant_fail(grant, channel, err);
		return;
	}
	count_connection(grant);
	grant_hand_over(grant, channel,
			grant->name &&
				pins_have(policyd->pins, &grant->to.addr, grant->name, now_ms()));
}

/* No daemon has seen the socket that was dialled for a decrypted flow. */
static bool take_spare(struct grant *grant, uint64_t flow_id)
{
	struct grant *flow = grant_held(grant->policyd, flow_id, ROLE__TLSD);

	if (!flow || flow->kind != GRANT_FLOW || flow->verdict != VERDICT_INSPECT ||
	    flow->socket < 0 || !endpoint_equal(&flow->to, &grant->to))
		return false;
	event_drop(&flow->watch);
	grant->socket = fd_move(&flow->socket);
	return true;
}

/* dnsd blocks for the answer, so it gets the socket without waiting for the handshake. */
static void dial_resolver(struct grant *grant, struct ipc *channel)
{
	bool connecting;
	int fd = socket_dial(grant->protocol, &grant->to, &connecting);

	if (fd < 0) {
		grant_fail(grant, channel, fd);
		return;
	}
	grant->socket = fd;
	grant_hand_over(grant, channel, false);
}

static bool is_well_formed(const Dial *dial, bool resolver)
{
	if (resolver)
		return (dial->protocol == PROTOCOL__TCP || dial->protocol == PROTOCOL__UDP) &&
		       dial->wire == WIRE__UNSEEN && !*dial->name;
	return dial->protocol == PROTOCOL__TCP &&
	       (dial->wire == WIRE__TLS || dial->wire == WIRE__HTTP);
}

int origin_on_dial(struct ipc_message *message)
{
	const Dial *dial = message->body;
	bool resolver = message->from == ROLE__DNSD;
	struct hostname name;
	struct endpoint to;

	if (endpoint_from_wire(dial->address, dial->port, &to) ||
	    hostname_from_wire(dial->name, &name) || !is_well_formed(dial, resolver))
		return -EBADMSG;
	struct grant *grant = grant_new(message->arg, resolver ? GRANT_RESOLVER : GRANT_ORIGIN,
					message->from, dial->protocol, &to);
	if (!grant) {
		grant_refuse(message->channel, dial->ticket, -ENOBUFS);
		return 0;
	}
	grant->ticket = dial->ticket;
	grant->wire = resolver && dial->protocol == PROTOCOL__TCP ? WIRE__OPAQUE : dial->wire;
	grant_set_name(grant, &name);

	struct decision decision = origin_judge(grant);
	if (decision.verdict == VERDICT_DENY) {
		record_verdict(grant, &decision, false);
		grant_fail(grant, message->channel, -EACCES);
	} else if (resolver) {
		dial_resolver(grant, message->channel);
	} else if (take_spare(grant, dial->flow)) {
		on_dialled(grant, 0);
	} else {
		grant_dial(grant, on_dialled);
	}
	return 0;
}
