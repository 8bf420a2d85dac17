/* A DHCP server with one address to give. */
#pragma once

#include "netd/netd.h"

bool dhcp_is_for_us(const struct netd *netd, const struct endpoint *destination);

/* Returns 0 or an error as in input.c. */
int dhcp_input(struct netd *netd, struct reader message);
