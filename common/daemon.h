/* How each of the five daemons starts, and the two channels that it starts with. */
#pragma once

#include "common/ipc/ipc.h"
#include "common/jail/jail.h"

#define DAEMON_MONITOR_FD 3
#define DAEMON_POLICYD_FD 4

struct daemon {
	struct event_base *base;
	struct ipc *monitor; /* only policyd can write to it */
	struct ipc *policyd; /* NULL in policyd itself */
};

/*
 * Enters the jail, then opens the channels on `base`, with `arg` for the handlers. Whatever needs
 * files or other system calls, making `base` included, comes before. When either channel closes,
 * the loop of daemon_run ends.
 */
void daemon_start(struct daemon *daemon, struct event_base *base, Role role,
		  const struct jail_rule *jail, const struct ipc_route *routes, void *arg);

/* Runs the loop, and returns main's status. */
int daemon_run(struct daemon *daemon);

/* Tells the operator something, through a "process" record in the audit trail. */
void daemon_notice(struct daemon *daemon, const char *format, ...) PRINTF(2, 3);
