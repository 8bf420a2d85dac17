/* The guest's frames: checks them, learns its addresses and passes each to its protocol. */
#pragma once

#include "netd/netd.h"

/* `arg` is the struct netd. */
void input_frame(void *arg, const struct frame *frame);

/* Whether the guest may send from this address to the world. */
bool input_is_guest(const struct netd *netd, const struct addr *addr);
