#include "policyd/peers.h"

#include <errno.h>

#include "common/timer.h"
#include "policyd/audit.h"
#include "policyd/clients.h"
#include "policyd/grant.h"
#include "policyd/leaves.h"
#include "policyd/lookup.h"
#include "policyd/origin.h"
#include "proto/audit.pb-c.h"
#include "proto/flow.pb-c.h"
#include "proto/supervise.pb-c.h"

/* A daemon that has not applied a policy by then is stopped, with all its flows. */
#define SETTLE_MS 8000
/* So is one that leaves this much unread. */
#define BACKLOG_MAX (16 << 20)

/* As far as the host allows, so that a link takes a turn's payload whole. */
#define LINK_BUFFER_SIZE (512 * 1024)

struct peer {
	struct policyd *policyd;
	Role role;
	struct ipc *channel;
	struct ipc *dials; /* dnsd's second channel */
	uint64_t applied;
	uint64_t synced;
};

struct peers {
	struct peer of[ROLE__SECRETD + 1];
	struct event *deadline;
	bool settling, throttled;
	uint64_t sync_serial;
};

#define FIRST_PEER ROLE__NETD
#define LAST_PEER ROLE__SECRETD

static void make_pair(int ends[2])
{
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends))
		die("cannot make a channel: %m");
}

/* An update must not wait for the log, so the daemons are always heard while one settles. */
static void update_pauses(struct policyd *policyd)
{
	const struct peers *peers = policyd->peers;
	bool paused = !policyd->policy || (peers->throttled && !peers->settling);

	for (Role role = FIRST_PEER; role <= LAST_PEER; role++)
		ipc_pause(peers->of[role].channel, paused);
}

void peers_throttle(struct policyd *policyd, bool throttled)
{
	if (policyd->peers->throttled == throttled)
		return;
	policyd->peers->throttled = throttled;
	update_pauses(policyd);
}

static bool is_behind(const struct peer *peer)
{
	return peer->channel && peer->applied < peer->policyd->generation;
}

static void check_settled(struct policyd *policyd)
{
	struct peers *peers = policyd->peers;
	Settled settled = SETTLED__INIT;

	if (!peers->settling)
		return;
	for (Role role = FIRST_PEER; role <= LAST_PEER; role++)
		if (is_behind(&peers->of[role]))
			return;
	peers->settling = false;
	event_del(peers->deadline);
	update_pauses(policyd);
	settled.generation = policyd->generation;
	ipc_send(policyd->daemon.monitor, &settled.base);
}

static void drop(struct peer *peer, const char *why)
{
	struct policyd *policyd = peer->policyd;
	StopDaemon stop = STOP_DAEMON__INIT;

	if (policyd->policy)
		audit_process(policyd, "lost %s: %s", role_name(peer->role), why);
	ipc_free(MOVE(peer->channel));
	ipc_free(MOVE(peer->dials));
	stop.role = peer->role;
	ipc_send(policyd->daemon.monitor, &stop.base);

	grants_forget_holder(policyd, peer->role);
	leaves_forget(policyd, peer->role);
	lookups_forget(policyd, peer->role);
	if (peer->role == ROLE__NETD)
		peer_need(policyd, ROLE__NETD);
	check_settled(policyd);
	clients_on_synced(policyd);
}

static void on_lost(void *arg, UNUSED const char *why)
{
	struct peers *peers = ((struct policyd *)arg)->peers;

	for (Role role = FIRST_PEER; role <= LAST_PEER; role++) {
		struct peer *peer = &peers->of[role];

		if (ipc_failed(peer->channel))
			drop(peer, ipc_error(peer->channel));
		else if (ipc_failed(peer->dials))
			drop(peer, ipc_error(peer->dials));
	}
}

static struct ipc *open_channel(const struct peer *peer, const struct ipc_route *routes,
				int *far_end)
{
	int ends[2];

	make_pair(ends);
	*far_end = ends[1];
	struct ipc *channel = ipc_new(peer->policyd->daemon.base, ends[0], peer->role, routes,
				      on_lost, peer->policyd);
	ipc_set_backlog_limit(channel, BACKLOG_MAX);
	return channel;
}

static void configure_netd(const struct peer *peer)
{
	const struct policyd *policyd = peer->policyd;
	const Policy *settings = policy_settings(policyd->policy);
	NetdConfig config = NETD_CONFIG__INIT;

	config.generation = policyd->generation;
	config.interface = policyd->sandbox->interface;
	config.egress = settings->egress_limit;
	config.ingress = settings->ingress_limit;
	size_t cap = policy_settings(policyd->policy)->max_connections;
	config.max_flows = cap ? MIN(cap, FLOWS_MAX) : FLOWS_MAX;
	ipc_send(peer->channel, &config.base);
}

static void configure_dnsd(struct peer *peer)
{
	static const struct ipc_route dial_routes[] = {
		{ &dial__descriptor, FROM_DNSD, origin_on_dial },
		{ 0 },
	};
	DnsdConfig config = lookups_config(peer->policyd);
	AUTO_FD int far_end = -1;

	if (!peer->dials)
		peer->dials = open_channel(peer, dial_routes, &far_end);
	ipc_send_fds(peer->channel, &config.base, &far_end, far_end >= 0);
}

void peer_configure(struct policyd *policyd, Role role)
{
	struct peer *peer = &policyd->peers->of[role];

	if (!peer->channel || !policyd->policy)
		return;
	if (role == ROLE__NETD)
		configure_netd(peer);
	else if (role == ROLE__DNSD)
		configure_dnsd(peer);
}

struct ipc *peer_channel(const struct policyd *policyd, Role role)
{
	return policyd->peers->of[role].channel;
}

struct ipc *peer_need(struct policyd *policyd, Role role)
{
	struct peer *peer = &policyd->peers->of[role];
	StartDaemon start = START_DAEMON__INIT;
	AUTO_FD int far_end = -1;

	if (peer->channel)
		return peer->channel;
	*peer = (struct peer){ .policyd = policyd,
			       .role = role,
			       .synced = policyd->peers->sync_serial };
	peer->channel = open_channel(peer, policyd_routes, &far_end);
	start.role = role;
	ipc_send_fds(policyd->daemon.monitor, &start.base, &far_end, 1);
	peer_configure(policyd, role);
	update_pauses(policyd);
	return peer->channel;
}

void peers_settle(struct policyd *policyd)
{
	for (Role role = FIRST_PEER; role <= LAST_PEER; role++)
		peer_configure(policyd, role);
	policyd->peers->settling = true;
	timer_arm(policyd->peers->deadline, SETTLE_MS);
	update_pauses(policyd);
}

static void on_deadline(UNUSED int fd, UNUSED short what, void *arg)
{
	struct peers *peers = ((struct policyd *)arg)->peers;

	timer_arm(peers->deadline, SETTLE_MS);
	for (Role role = FIRST_PEER; role <= LAST_PEER; role++)
		if (is_behind(&peers->of[role]))
			drop(&peers->of[role], "it did not apply the policy in time");
}

int peer_on_applied(struct ipc_message *message)
{
	struct policyd *policyd = message->arg;
	const Applied *applied = message->body;

	if (applied->generation > policyd->generation)
		return -EBADMSG;
	policyd->peers->of[message->from].applied = applied->generation;
	check_settled(policyd);
	return 0;
}

uint64_t peers_sync(struct policyd *policyd)
{
	Sync sync = SYNC__INIT;

	sync.serial = ++policyd->peers->sync_serial;
	for (Role role = FIRST_PEER; role <= LAST_PEER; role++)
		ipc_send(peer_channel(policyd, role), &sync.base);
	return sync.serial;
}

bool peers_synced(const struct policyd *policyd, uint64_t serial)
{
	for (Role role = FIRST_PEER; role <= LAST_PEER; role++)
		if (peer_channel(policyd, role) && policyd->peers->of[role].synced < serial)
			return false;
	return true;
}

int peer_on_sync(struct ipc_message *message)
{
	struct policyd *policyd = message->arg;

	policyd->peers->of[message->from].synced = ((const Sync *)message->body)->serial;
	clients_on_synced(policyd);
	return 0;
}

static void send_link(struct ipc *channel, Role other, int end)
{
	Link link = LINK__INIT;

	link.peer = other;
	setsockopt(end, SOL_SOCKET, SO_SNDBUF, &(int){ LINK_BUFFER_SIZE }, sizeof(int));
	ipc_send_fds(channel, &link.base, &end, 1);
	fd_close(&end);
}

int peer_on_need_link(struct ipc_message *message)
{
	Role server = ((const NeedLink *)message->body)->peer;
	int ends[2];

	if (message->from == ROLE__NETD ? server != ROLE__DNSD && server != ROLE__TLSD
					: server != ROLE__SECRETD)
		return -EBADMSG;
	make_pair(ends);
	send_link(peer_need(message->arg, server), message->from, ends[0]);
	send_link(message->channel, server, ends[1]);
	return 0;
}

int peer_on_detached(struct ipc_message *message)
{
	const struct policyd *policyd = message->arg;
	Detached detached = DETACHED__INIT;

	ipc_send(policyd->daemon.monitor, &detached.base);
	return 0;
}

struct peers *peers_new(struct policyd *policyd)
{
	policyd->peers = NEW(struct peers);
	policyd->peers->deadline = must(evtimer_new(policyd->daemon.base, on_deadline, policyd));
	peer_need(policyd, ROLE__NETD);
	return policyd->peers;
}
