/* Carries datagrams for port 53, unread, to dnsd and back. */
#pragma once

#include "netd/flow.h"

/* Returns 0, or -ENOBUFS if too many queries wait for dnsd. */
int dns_input(struct netd *netd, const struct flow_key *key, struct reader query);

/* The handler for Link. */
/* Takes `fd`, a new channel to dnsd. */
void dns_connect(struct netd *netd, int fd);
