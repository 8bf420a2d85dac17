#include "policyd/stop.h"

#include <stdlib.h>

#include "common/timer.h"
#include "policyd/audit.h"
#include "policyd/grant.h"
#include "policyd/peers.h"
#include "policyd/sockets.h"
#include "policyd/trail.h"
#include "proto/supervise.pb-c.h"

#define LOOK_MS 1
/* Each stage is given up after so long without progress. */
#define PATIENCE_MS 1000

struct stop {
	enum {
		STAGE_DRAIN,
		STAGE_SYNC,
		STAGE_FLUSH
	} stage;
	struct event *timer;
	int64_t give_up;
	uint64_t delivered;
	uint64_t serial;
};

/* A command that has exited may still have bytes on their way, as it would on a real network. */
static bool is_drained(struct policyd *policyd, uint64_t *delivered)
{
	bool drained = true;

	TABLE_FOREACH(node, grants_all(policyd)) {
		const struct grant *grant = grant_of(node);

		if (grant->protocol != PROTOCOL__TCP || grant->revoked || !grant->holders)
			continue;
		bool ended = socket_delivered(grant->socket, delivered);
		if (grant->asker == ROLE__NETD && (!ended || grant->holders != FROM_NETD))
			drained = false;
	}
	return drained;
}

static void enter(struct stop *stop, int stage)
{
	stop->stage = stage;
	stop->give_up = now_ms() + PATIENCE_MS;
}

static void advance(UNUSED int fd, UNUSED short what, void *arg)
{
	struct policyd *policyd = arg;
	struct stop *stop = policyd->stop;
	uint64_t delivered = 0;

	if (stop->stage == STAGE_DRAIN) {
		if (is_drained(policyd, &delivered) || now_ms() >= stop->give_up) {
			enter(stop, STAGE_SYNC);
			stop->serial = peers_sync(policyd);
		} else if (delivered != stop->delivered) {
			enter(stop, STAGE_DRAIN);
			stop->delivered = delivered;
		}
	}
	if (stop->stage == STAGE_SYNC &&
	    (peers_synced(policyd, stop->serial) || now_ms() >= stop->give_up)) {
		grants_close_all(policyd);
		audit_unfold(policyd);
		enter(stop, STAGE_FLUSH);
	}
	if (stop->stage == STAGE_FLUSH &&
	    (trail_flush(policyd->trail) || now_ms() >= stop->give_up))
		exit(0);
	timer_arm(stop->timer, LOOK_MS);
}

void stop_on_synced(struct policyd *policyd)
{
	if (policyd->stop)
		event_active(policyd->stop->timer, EV_TIMEOUT, 0);
}

int stop_on_stop(struct ipc_message *message)
{
	struct policyd *policyd = message->arg;

	if (!policyd->policy)
		exit(0);
	if (!policyd->stop) {
		policyd->stop = NEW(struct stop);
		policyd->stop->timer = must(evtimer_new(policyd->daemon.base, advance, policyd));
	}
	if (((const Stop *)message->body)->drain)
		enter(policyd->stop, STAGE_DRAIN);
	stop_on_synced(policyd);
	return 0;
}
