/* The few routing requests that a link needs. Each returns 0 or the kernel's negative errno. */
#pragma once

#include <net/ethernet.h>

#include "common/addr.h"

/* A socket for the functions below, in the caller's network namespace, or a negative errno. */
int netlink_open(void);

/* An `mtu` of 0 and a `mac` of NULL leave each as it is. */
int netlink_link_up(int netlink, int index, unsigned mtu, const uint8_t *mac);
int netlink_link_remove(int netlink, int index);
int netlink_link_down(int netlink, int index);
/* Before the link is up: it gets no IPv6 link-local address, and so solicits nothing. */
int netlink_link_quiet(int netlink, int index);

/* Usable at once, without duplicate detection. `prefix` counts within the address's family. */
int netlink_add_address(int netlink, int index, const struct addr *addr, unsigned prefix);
int netlink_add_neighbour(int netlink, int index, const struct addr *addr, const uint8_t *mac);
int netlink_add_default_route(int netlink, int index, const struct addr *gateway);

/* From now on every frame that arrives on `from` leaves by `to`, and goes nowhere else. */
int netlink_redirect(int netlink, int from, int to);

/* Whether any table has a route of this family that leads past the link-local addresses. */
bool netlink_has_route(int family);
