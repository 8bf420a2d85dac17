/* How the guest and the gateway find each other: ARP, neighbour discovery and advertisements. */
#pragma once

#include "netd/netd.h"

/* The gateway's link-local address. */
extern const struct addr neighbour_router;

bool neighbour_is_gateway(const struct netd *netd, const struct addr *addr);

/* Each returns 0 or an error as in input.c. */
int neighbour_input_arp(struct netd *netd, const uint8_t *mac, struct reader message);
int neighbour_input_ndp(struct netd *netd, const struct packet *packet);

/* Notes the sender of a frame that passed the source check. */
void neighbour_learn(struct netd *netd, const uint8_t *mac, const struct addr *source);

/* The guest's address in the family of `peer`. Asks for its MAC if it has been silent so far. */
struct addr neighbour_find_guest(struct netd *netd, const struct addr *peer);

/* Starts to renew the router advertisement, hours apart. */
void neighbour_init(struct netd *netd);
