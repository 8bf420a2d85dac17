/* The sockets of published ports, kept so that a new policyd can be given them. */
#pragma once

#include "posternd/monitor/monitor.h"

#define PORTS_MAX 1024

/* All zeros is an empty set. */
struct ports {
	PublishedPort **list;
	int *fds;
	size_t count;
};

/* Takes `*fd` and copies `port`. Returns 0, or -EBADMSG if the socket is not bound as it says. */
int ports_add(struct ports *ports, const PublishedPort *port, int *fd);
/* Moves all of `from` into `ports`. */
void ports_join(struct ports *ports, struct ports *from);
/* Closes all but these. */
void ports_retain(struct ports *ports, PublishedPort *const *wanted, size_t n_wanted);
void ports_clear(struct ports *ports);

void ports_send(const struct ports *ports, struct ipc *policyd);
