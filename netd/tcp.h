/* The life of a TCP flow: its handshake, its timers and its end. */
#pragma once

#include "netd/flow.h"

/* Returns 0 or an error as in input.c. */
int tcp_input(struct netd *netd, const struct packet *packet);

/* A peer of a published port. Takes `fd`. */
void tcp_accept(struct netd *netd, const struct flow_key *key, uint64_t id, int fd);

/* The handler for Handover. */
int tcp_on_handover(struct ipc_message *message);
