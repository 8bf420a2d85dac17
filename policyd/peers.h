/* The channels to the other four daemons, which start on first need. */
#pragma once

#include "policyd/policyd.h"

/* Asks for netd at once, so that it starts while the policy is still being loaded. */
struct peers *peers_new(struct policyd *policyd);

/* The channel to that daemon. The first is NULL if it does not run; the second starts it. */
struct ipc *peer_channel(const struct policyd *policyd, Role role);
struct ipc *peer_need(struct policyd *policyd, Role role);

/* Gives a daemon its part of the current policy, if it runs and that part is policyd's to give. */
void peer_configure(struct policyd *policyd, Role role);
/* After a change: configures them all, and tells the monitor when all have applied it. */
void peers_settle(struct policyd *policyd);

/*
 * Has each daemon send the records that it holds. Returns a serial for peers_synced, and calls
 * clients_on_synced as that may have become true.
 */
uint64_t peers_sync(struct policyd *policyd);
bool peers_synced(const struct policyd *policyd, uint64_t serial);

/* Stops or resumes listening to them, for as long as the audit trail is behind. */
void peers_throttle(struct policyd *policyd, bool throttled);

int peer_on_applied(struct ipc_message *message);
int peer_on_sync(struct ipc_message *message);
int peer_on_need_link(struct ipc_message *message);
int peer_on_detached(struct ipc_message *message);
