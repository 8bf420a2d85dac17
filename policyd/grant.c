#include "policyd/grant.h"

#include <errno.h>
#include <stdlib.h>

#include "common/timer.h"
#include "policyd/peers.h"
#include "policyd/pins.h"
#include "policyd/site.h"
#include "policyd/sockets.h"
#include "proto/flow.pb-c.h"

struct grants {
	struct table table;
	size_t counts[GRANT_RESOLVER + 1];
	uint64_t last_id;
};

struct grants *grants_new(void)
{
	return NEW(struct grants);
}

struct table *grants_all(const struct policyd *policyd)
{
	return &policyd->grants->table;
}

size_t grants_flow_count(const struct policyd *policyd)
{
	return policyd->grants->counts[GRANT_FLOW] + policyd->grants->counts[GRANT_INBOUND];
}

static bool holds_pins(const struct grant *grant)
{
	return grant->kind == GRANT_FLOW || grant->kind == GRANT_ORIGIN;
}

struct grant *grant_new(struct policyd *policyd, enum grant_kind kind, Role asker,
			Protocol protocol, const struct endpoint *to)
{
	struct grants *grants = policyd->grants;

	if (asker == ROLE__NETD ? grants_flow_count(policyd) >= FLOWS_MAX
				: grants->counts[kind] >= ORIGINS_MAX)
		return NULL;
	struct grant *grant = NEW(struct grant);
	*grant = (struct grant){ .policyd = policyd,
				 .id = ++grants->last_id,
				 .kind = kind,
				 .asker = asker,
				 .protocol = protocol,
				 .to = *to,
				 .socket = -1,
				 .ends = { -1, -1 },
				 .opened = now_ms() };
	table_add(&grants->table, &grant->node, &grant->id, sizeof(grant->id));
	grants->counts[kind]++;
	if (holds_pins(grant))
		pins_hold(policyd->pins, &to->addr, grant->opened);
	return grant;
}

static void grant_free(struct grant *grant)
{
	struct policyd *policyd = grant->policyd;

	event_drop(&grant->watch);
	if (grant->forget)
		grant->forget(grant);
	socket_finish(&grant->socket, grant->protocol);
	fd_close(&grant->ends[NETD_END]);
	fd_close(&grant->ends[FAR_END]);
	if (holds_pins(grant))
		pins_release(policyd->pins, &grant->to.addr);
	policyd->grants->counts[grant->kind]--;
	table_remove(&policyd->grants->table, &grant->node);
	free(grant->name);
	free(grant);
}

static struct grant *find(const struct policyd *policyd, uint64_t id, Role role)
{
	struct grant *grant = TABLE_FIND(grants_all(policyd), &id, sizeof(id), struct grant, node);

	return grant && grant->holders & 1U << role ? grant : NULL;
}

struct grant *grant_held(const struct policyd *policyd, uint64_t id, Role role)
{
	struct grant *grant = find(policyd, id, role);

	return grant && !grant->revoked ? grant : NULL;
}

void grant_set_name(struct grant *grant, const struct hostname *name)
{
	free(MOVE(grant->name));
	if (name->len)
		*(grant->name = NEW(struct hostname)) = *name;
}

struct flow_question grant_question(const struct grant *grant)
{
	struct flow_question question = { .protocol = grant->protocol,
					  .to = grant->to,
					  .wire = grant->wire,
					  .name = grant->name };

	if (grant->kind == GRANT_INBOUND) {
		question.ingress = true;
		question.to.port = grant->guest_port;
		return question;
	}
	struct pin_names pins = pins_of(grant->policyd->pins, &grant->to.addr, now_ms());
	question.pins = pins.names;
	question.n_pins = pins.count;
	return question;
}

static void start_dial(struct grant *grant);

static void finish_dial(struct grant *grant, int err)
{
	if (err)
		fd_close(&grant->socket);
	if (err && site_is_gateway(grant->policyd, &grant->to.addr) &&
	    !grant->tried_both_loopbacks) {
		grant->tried_both_loopbacks = true;
		start_dial(grant);
		return;
	}
	grant->dialled(grant, err);
}

static void on_connected(int fd, UNUSED short what, void *arg)
{
	struct grant *grant = arg;

	event_drop(&grant->watch);
	finish_dial(grant, socket_outcome(fd));
}

/* UDP gives no sign of a closed port until it is too late, so look before choosing. */
static struct endpoint loopback_for(const struct grant *grant)
{
	bool ipv4 = addr_is_ipv4(&grant->to.addr) != grant->tried_both_loopbacks;
	struct endpoint own = { loopback_addr(ipv4), grant->to.port };
	struct endpoint other = { loopback_addr(!ipv4), grant->to.port };

	if (grant->protocol == PROTOCOL__UDP && socket_udp_is_free(&own) &&
	    !socket_udp_is_free(&other))
		return other;
	return own;
}

static void start_dial(struct grant *grant)
{
	struct policyd *policyd = grant->policyd;
	struct endpoint to =
		site_is_gateway(policyd, &grant->to.addr) ? loopback_for(grant) : grant->to;
	bool connecting = false;
	int fd = policy_is_stand_in(&to.addr) ? -EHOSTUNREACH
					      : socket_dial(grant->protocol, &to, &connecting);

	grant->socket = MAX(fd, -1);
	if (fd < 0 || !connecting) {
		finish_dial(grant, MIN(fd, 0));
		return;
	}
	grant->watch = must(event_new(policyd->daemon.base, fd, EV_WRITE, on_connected, grant));
	event_add(grant->watch, NULL);
}

void grant_dial(struct grant *grant, void (*dialled)(struct grant *grant, int err))
{
	grant->dialled = dialled;
	grant->tried_both_loopbacks = false;
	start_dial(grant);
}

void grant_hand_over(struct grant *grant, struct ipc *channel, bool pinned)
{
	bool pair = grant->ends[NETD_END] >= 0;
	Grant answer = GRANT__INIT;

	answer.ticket = grant->ticket;
	answer.id = grant->id;
	answer.pinned = pinned;
	answer.to_tlsd = grant->holders & FROM_TLSD;
	grant->holders |= 1U << grant->asker;
	ipc_send_fds(channel, &answer.base, pair ? grant->ends : &grant->socket,
		     answer.to_tlsd ? 0 : 1 + pair);
}

void grant_refuse(struct ipc *channel, uint64_t ticket, int err)
{
	Grant answer = GRANT__INIT;

	answer.ticket = ticket;
	answer.error = -err;
	ipc_send(channel, &answer.base);
}

void grant_fail(struct grant *grant, struct ipc *channel, int err)
{
	grant_refuse(channel, grant->ticket, err);
	grant->error = err;
	event_drop(&grant->watch);
	fd_close(&grant->socket);
	grant_free(grant);
}

/* The ends of a pair stay open until they are released: closing one would be a clean end. */
static void cut(struct grant *grant)
{
	Revoke revoke = REVOKE__INIT;

	if (grant->revoked)
		return;
	grant->revoked = true;
	event_drop(&grant->watch);
	socket_revoke(&grant->socket, grant->protocol);
	revoke.id = grant->id;
	for (Role role = ROLE__NETD; role <= ROLE__SECRETD; role++)
		if (grant->holders & 1U << role)
			ipc_send(peer_channel(grant->policyd, role), &revoke.base);
}

void grant_revoke(struct grant *grant)
{
	if (grant->holders)
		cut(grant);
	else
		grant_fail(grant, peer_channel(grant->policyd, grant->asker), -EACCES);
}

static void release(struct grant *grant, Role role, bool abort)
{
	grant->holders &= ~(1U << role);
	if (abort)
		cut(grant);
	if (!grant->holders) {
		grant_free(grant);
		return;
	}
	if (grant->revoked || grant->service != SERVICE_DNS)
		return;
	/* So that the other side's writes fail instead of piling up. */
	if (role == ROLE__NETD) {
		fd_close(&grant->ends[NETD_END]);
	} else if (grant->holders == FROM_NETD) {
		shutdown(grant->ends[FAR_END], SHUT_RDWR);
		fd_close(&grant->ends[FAR_END]);
	}
}

void grant_release(struct policyd *policyd, uint64_t id, Role role, bool abort)
{
	struct grant *grant = find(policyd, id, role);

	if (grant)
		release(grant, role, abort);
}

int grant_on_release(struct ipc_message *message)
{
	const Release *released = message->body;
	struct grant *grant = find(message->arg, released->id, message->from);

	if (!grant)
		return 0;
	if (message->from == ROLE__NETD) {
		grant->bytes_sent = released->bytes_sent;
		grant->bytes_received = released->bytes_received;
	}
	release(grant, message->from, released->abort);
	return 0;
}

void grants_forget_holder(struct policyd *policyd, Role role)
{
	TABLE_FOREACH(node, grants_all(policyd)) {
		struct grant *grant = grant_of(node);

		if (grant->holders & 1U << role)
			release(grant, role, true);
		else if (!grant->holders && grant->asker == role)
			grant_fail(grant, NULL, -ECONNABORTED);
	}
}

void grants_close_all(struct policyd *policyd)
{
	TABLE_FOREACH(node, grants_all(policyd)) {
		struct grant *grant = grant_of(node);
		uint64_t bytes = 0;

		if (!socket_delivered(grant->socket, &bytes))
			cut(grant);
		grant_free(grant);
	}
}
