#include "posternd/monitor/changes.h"

#include <stdlib.h>

#include "common/timer.h"
#include "posternd/monitor/children.h"
#include "posternd/monitor/control.h"

/* A policyd that takes longer over one change is killed. */
#define CHANGE_MS 20000

struct changes {
	TAILQ_HEAD(, change) queue;
	size_t count;
	enum {
		WAITING,
		PROPOSED,
		ACCEPTED
	} first; /* how far the first of the queue has got */
	struct event *deadline;
};

struct change *change_new(void)
{
	struct change *change = NEW(struct change);

	change->policy = change->document = change->vault.fd = -1;
	return change;
}

void change_free(struct change *change)
{
	if (!change)
		return;
	fd_close(&change->policy);
	fd_close(&change->document);
	vault_clear(&change->vault);
	ports_clear(&change->ports);
	arena_free(&change->memory);
	free(change);
}

static void finish(struct monitor *monitor, const char *error)
{
	struct changes *changes = monitor->changes;
	struct change *change = TAILQ_FIRST(&changes->queue);
	bool stillborn = change->kind == CHANGE_CREATE && *error;

	control_answer(change->requester, error);
	TAILQ_REMOVE(&changes->queue, change, link);
	change_free(change);
	changes->count--;
	changes->first = WAITING;
	event_del(changes->deadline);
	if (stillborn)
		monitor_end(monitor, false);
}

/* Returns NULL, or an error for the caller to free. */
static char *objection(const struct monitor *monitor, const struct change *change)
{
	const char *name = NULL;

	if (change->vault.fd >= 0 && monitor->vaults->count >= VAULTS_MAX)
		return xasprintf("too many separate secrets: max %d", VAULTS_MAX);
	if (monitor->ports->count + change->ports.count > PORTS_MAX)
		return xasprintf("too many published ports: max %d", PORTS_MAX);
	if (change->kind == CHANGE_UPDATE && change->update->replaces != monitor->generation)
		return xstrdup("changed");
	if (change->kind == CHANGE_UPDATE)
		name = vaults_missing(monitor->vaults, &change->vault, change->update->secrets,
				      change->update->n_secrets);
	if (change->kind == CHANGE_ROTATE)
		name = vaults_missing(monitor->vaults, NULL, change->vault.names,
				      change->vault.n_names);
	return name ? xasprintf("the sandbox has no secret %s", name) : NULL;
}

static void propose(struct monitor *monitor, const struct change *change)
{
	struct changes *changes = monitor->changes;

	timer_arm(changes->deadline, CHANGE_MS);
	changes->first = change->kind == CHANGE_RESUME ? ACCEPTED : PROPOSED;
	if (change->kind == CHANGE_RESUME)
		return;
	ports_send(&change->ports, child_channel(monitor, ROLE__POLICYD));
	child_configure(monitor, ROLE__POLICYD,
			change->policy >= 0 ? change->policy : monitor->fds[KEPT_POLICY],
			monitor->generation + 1);
}

void changes_advance(struct monitor *monitor)
{
	struct changes *changes = monitor->changes;

	while (changes->count && changes->first == WAITING && monitor->phase <= PHASE_RUNNING &&
	       child_channel(monitor, ROLE__POLICYD)) {
		const struct change *change = TAILQ_FIRST(&changes->queue);
		AUTO(free) char *error = objection(monitor, change);

		if (error)
			finish(monitor, error);
		else
			propose(monitor, change);
	}
}

void changes_submit(struct monitor *monitor, struct change *change)
{
	TAILQ_INSERT_TAIL(&monitor->changes->queue, change, link);
	monitor->changes->count++;
	changes_advance(monitor);
}

static void note(const struct monitor *monitor, const struct change *change)
{
	static const char *const deeds[] = {
		[CHANGE_CREATE] = "added",
		[CHANGE_UPDATE] = "policy updated",
		[CHANGE_FLOOR] = "floor applied",
	};

	if (change->kind != CHANGE_ROTATE) {
		monitor_note_admin(monitor, change->uid, deeds[change->kind]);
		return;
	}
	for (size_t i = 0; i < change->vault.n_names; i++) {
		AUTO(free) char *deed = xasprintf("secret %.200s set", change->vault.names[i]);

		monitor_note_admin(monitor, change->uid, deed);
	}
}

static void commit(struct monitor *monitor, struct change *change)
{
	monitor->generation++;
	note(monitor, change);
	if (change->policy >= 0) {
		monitor_keep(monitor, KEPT_POLICY, &change->policy);
		monitor_keep(monitor, KEPT_DOCUMENT, &change->document);
	}
	if (change->vault.fd >= 0)
		vaults_add(monitor->vaults, &change->vault);
	ports_join(monitor->ports, &change->ports);
	if (change->update) {
		vaults_retain(monitor->vaults, change->update->secrets, change->update->n_secrets);
		ports_retain(monitor->ports, change->update->ports, change->update->n_ports);
	}
	child_configure(monitor, ROLE__TLSD, monitor->fds[KEPT_POLICY], monitor->generation);
	child_configure(monitor, ROLE__SECRETD, monitor->fds[KEPT_POLICY], monitor->generation);
}

int changes_on_accepted(struct ipc_message *message)
{
	const Accepted *accepted = message->body;
	struct monitor *monitor = message->arg;
	struct changes *changes = monitor->changes;

	if (changes->first != PROPOSED || accepted->generation != monitor->generation + 1)
		return 0;
	if (accepted->refused) {
		finish(monitor, "policyd cannot read that policy; see policyctl restart");
		changes_advance(monitor);
		return 0;
	}
	commit(monitor, TAILQ_FIRST(&changes->queue));
	changes->first = ACCEPTED;
	return 0;
}

int changes_on_settled(struct ipc_message *message)
{
	const Settled *settled = message->body;
	struct monitor *monitor = message->arg;

	if (monitor->changes->first != ACCEPTED || settled->generation != monitor->generation)
		return 0;
	if (monitor->phase == PHASE_STARTING)
		monitor->phase = PHASE_RUNNING;
	finish(monitor, "");
	changes_advance(monitor);
	return 0;
}

/*
 * Its successor starts with whatever was accepted, and reports that as settled. A change that was
 * only proposed is proposed again, once: it may be what killed policyd.
 */
void changes_on_policyd_death(struct monitor *monitor)
{
	struct change *change = TAILQ_FIRST(&monitor->changes->queue);

	if (monitor->changes->first != PROPOSED)
		return;
	if (change->repeated) {
		finish(monitor, "policyd died before it took the change");
		return;
	}
	change->repeated = true;
	monitor->changes->first = WAITING;
}

static void on_deadline(UNUSED int fd, UNUSED short what, void *arg)
{
	struct monitor *monitor = arg;

	child_kill(monitor, ROLE__POLICYD);
	finish(monitor, monitor->changes->first != ACCEPTED
				? "policyd did not take the change in time"
				: "the change is in force, but the daemons are not running");
}

void changes_fail(struct monitor *monitor, const char *error)
{
	while (monitor->changes->count)
		finish(monitor, error);
}

void changes_forget_requester(struct monitor *monitor, const struct ipc *requester)
{
	struct change *change;

	TAILQ_FOREACH(change, &monitor->changes->queue, link)
		if (change->requester == requester)
			change->requester = NULL;
}

size_t changes_pending(const struct monitor *monitor)
{
	return monitor->changes->count;
}

struct changes *changes_new(struct monitor *monitor)
{
	struct changes *changes = NEW(struct changes);

	TAILQ_INIT(&changes->queue);
	changes->deadline = must(evtimer_new(monitor->base, on_deadline, monitor));
	return changes;
}
