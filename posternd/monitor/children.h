/* The five daemons as processes: starting, configuring, reaping and restarting them. */
#pragma once

#include "posternd/monitor/monitor.h"

/* Opens the executables, so that an upgrade does not change a running sandbox. */
struct children *children_new(struct monitor *monitor);
/* Starts policyd, which asks for the others. */
void children_start(struct monitor *monitor);
/* Lets policyd finish, ends the rest, and then calls monitor_on_stopped. */
void children_stop(struct monitor *monitor, bool drain);

/* NULL while that daemon does not run. */
struct ipc *child_channel(const struct monitor *monitor, Role role);
void child_kill(struct monitor *monitor, Role role);
DaemonState child_state(const struct monitor *monitor, Role role);

/* Sends policyd, tlsd or secretd, if it runs, a policy under the current floor and secrets. */
void child_configure(const struct monitor *monitor, Role role, int policy, uint64_t generation);

int child_on_start(struct ipc_message *message);
int child_on_stop(struct ipc_message *message);
