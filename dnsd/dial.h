/*
 * Sockets to resolvers. Each starts as a placeholder, which is writable and never readable, and
 * becomes what policyd grants. The state is global because libunbound's calls carry no argument.
 */
#pragma once

#include "common/addr.h"
#include "common/ipc/ipc.h"

/* Before the jail. */
void dial_prepare(void);
/* Takes `grants_fd`, the channel to block on. Releases go to `policyd`. */
void dial_start(struct ipc *policyd, int grants_fd);

/* Returns a placeholder, which close() releases, or a negative errno. */
int dial_socket(Protocol protocol);

/*
 * Waits for policyd and swaps its socket in; a TCP one may still be connecting. Returns 0 or a
 * negative errno.
 */
int dial_connect(int fd, const struct endpoint *to);

/* For any descriptor that was just closed. */
void dial_closed(int fd);

/* Turns that socket back into a placeholder, so that its user times out. */
void dial_revoke(uint64_t id);
