/* The only code in a sandbox that names a network address to the kernel. */
#pragma once

#include <event2/event.h>

#include "common/addr.h"
#include "proto/base.pb-c.h"

/* Call once, before the jail. Descriptors near the limit are kept for channels and queues. */
void sockets_init(void);

/*
 * A non-blocking socket aimed at `to`, or a negative errno. A TCP one may still be `connecting`,
 * and is reset when it is closed, unless socket_finish closes it: so a crash cannot pass for a
 * clean end.
 */
int socket_dial(Protocol protocol, const struct endpoint *to, bool *connecting);
/* Once a connecting socket is writable: 0 or a negative errno. */
int socket_outcome(int fd);
/* Likewise, from a listener. */
int socket_accept(int listener, struct endpoint *peer);
/* Returns 0 or a negative errno. */
int socket_pair(int type, int ends[2]);

/* Ends it cleanly, after what was already written, for whoever else has a copy too. */
void socket_finish(int *fd, Protocol protocol);
/* Cuts the socket off from its peer in every process that has a copy, and closes ours. */
void socket_revoke(int *fd, Protocol protocol);

/* Whether a TCP socket's own end has been acknowledged. Adds what the peer has taken so far. */
bool socket_delivered(int fd, uint64_t *bytes);

/* The host's loopback address in that family. */
struct addr loopback_addr(bool ipv4);
/* Whether a UDP port of the host has, as far as can be told, nobody behind it. */
bool socket_udp_is_free(const struct endpoint *local);
