/* Distrusts tlsd: the name to be signed is the flow's, whatever the request says. */
#include "policyd/leaves.h"

#include <errno.h>
#include <stdlib.h>

#include "policyd/grant.h"
#include "policyd/peers.h"
#include "proto/leaf.pb-c.h"

#define PUBLIC_KEY_MAX 256

/* secretd sees tickets of our own, so that a new tlsd never gets a leaf for the old one's key. */
struct request {
	struct table_node node;
	uint64_t ticket;
	uint64_t tlsd_ticket;
};

struct leaves {
	struct table pending;
	uint64_t last_ticket;
};

struct leaves *leaves_new(void)
{
	return NEW(struct leaves);
}

static void answer(struct policyd *policyd, uint64_t tlsd_ticket, Leaf leaf)
{
	leaf.ticket = tlsd_ticket;
	ipc_send(peer_channel(policyd, ROLE__TLSD), &leaf.base);
}

static void finish(struct policyd *policyd, struct request *request, Leaf leaf)
{
	answer(policyd, request->tlsd_ticket, leaf);
	table_remove(&policyd->leaves->pending, &request->node);
	free(request);
}

int leaves_on_sign(struct ipc_message *message)
{
	const SignLeaf *asked = message->body;
	struct policyd *policyd = message->arg;
	struct leaves *leaves = policyd->leaves;
	const struct grant *flow = grant_held(policyd, asked->flow, ROLE__TLSD);
	SignLeaf approved = SIGN_LEAF__INIT;

	if (asked->public_key.len > PUBLIC_KEY_MAX)
		return -EBADMSG;
	if (!flow || flow->kind != GRANT_FLOW || flow->wire != WIRE__TLS ||
	    flow->verdict != VERDICT_INSPECT || leaves->pending.count >= FLOWS_MAX) {
		answer(policyd, asked->ticket, (Leaf)LEAF__INIT);
		return 0;
	}
	struct request *request = NEW(struct request);
	*request =
		(struct request){ .ticket = ++leaves->last_ticket, .tlsd_ticket = asked->ticket };
	table_add(&leaves->pending, &request->node, &request->ticket, sizeof(request->ticket));

	approved.ticket = request->ticket;
	if (flow->name)
		approved.name = flow->name->text;
	approved.address = addr_to_wire(&flow->to.addr);
	approved.public_key = asked->public_key;
	ipc_send(peer_need(policyd, ROLE__SECRETD), &approved.base);
	return 0;
}

int leaves_on_leaf(struct ipc_message *message)
{
	const Leaf *leaf = message->body;
	struct policyd *policyd = message->arg;
	struct request *request = TABLE_FIND(&policyd->leaves->pending, &leaf->ticket,
					     sizeof(leaf->ticket), struct request, node);

	if (request)
		finish(policyd, request, *leaf);
	return 0;
}

void leaves_forget(struct policyd *policyd, Role role)
{
	if (role != ROLE__TLSD && role != ROLE__SECRETD)
		return;
	TABLE_FOREACH(node, &policyd->leaves->pending)
		finish(policyd, CONTAINER_OF(node, struct request, node), (Leaf)LEAF__INIT);
}
