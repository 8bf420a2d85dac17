/*
 * The monitor starts and restarts one sandbox's daemons, and keeps what that takes. It may run as
 * root, so it distrusts both of those whom it hears: policyd, and the sandbox's owner. It never
 * reads a policy, a secret or a frame.
 */
#pragma once

#include <sys/queue.h>

#include "common/arena.h"
#include "common/ipc/ipc.h"
#include "proto/supervise.pb-c.h"

#define MONITOR_PARENT_FD 3

/* The descriptors that outlast the daemons. New ones go at the end: Resume lists them in order. */
enum kept {
	KEPT_PARENT, /* a standalone monitor ends when this closes */
	KEPT_CONTROL,
	KEPT_POLICY,
	KEPT_DOCUMENT,
	KEPT_TEMPLATE,
	KEPT_FLOOR,
	KEPT_CA_KEY,
	KEPT_AUDIT_FILE,
	KEPT_VMM_SOCKET, /* on which a VMM is awaited */
	KEPT_LINK,
	KEPT_OWNER,
	KEPT_REQUESTER, /* who waits to hear that a removal or a restart is done */
	KEPT_COUNT,
};

enum phase {
	PHASE_STARTING,
	PHASE_RUNNING,
	PHASE_RESTARTING,
	PHASE_ENDING,
};

struct monitor {
	struct event_base *base;
	enum phase phase;
	bool terminated; /* by a secret's action */
	int fds[KEPT_COUNT];

	struct arena memory; /* of the next three */
	const Adopt *adopt;
	const AttachTo *attach;
	Sandbox *sandbox; /* NULL until Create */
	uint64_t generation;
	int64_t created;

	struct attachment *attachment;
	struct changes *changes;
	struct children *children;
	struct control *control;
	struct vaults *vaults;
	struct ports *ports;
	struct event *owner_exit;
};

extern const struct ipc_route monitor_routes[];

/* Takes `*fd`, and closes what was kept there. */
void monitor_keep(struct monitor *monitor, enum kept which, int *fd);

/* Stops the daemons, and then exits or executes the installed monitor. */
void monitor_end(struct monitor *monitor, bool drain);
void monitor_restart(struct monitor *monitor);
/* The last daemon is gone. */
_Noreturn void monitor_on_stopped(struct monitor *monitor);

/* Adds a record to the audit trail: of an operator's request, or of a process. */
void monitor_note_admin(const struct monitor *monitor, uid_t uid, const char *what);
void monitor_note_process(const struct monitor *monitor, const char *what);
