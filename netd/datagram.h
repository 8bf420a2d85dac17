/* UDP and echo: one connected socket for each flow, until it has been idle for a while. */
#pragma once

#include "netd/flow.h"

/* `data` is UDP's payload, or a whole echo request. Returns 0 or -ENOBUFS. */
int datagram_input(struct netd *netd, const struct flow_key *key, struct reader data,
		   bool dont_fragment);

/* A peer of a published port. Takes `fd`. */
void datagram_accept(struct netd *netd, const struct flow_key *key, uint64_t id, int fd);

/* After a change of policy, so that the next datagram is judged afresh. */
void datagram_forget_refusals(struct netd *netd);
