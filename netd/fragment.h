/* Puts fragments together again, so that a verdict is on a whole datagram. Pure. */
#pragma once

#include "netd/packet.h"

/* One more unfinished datagram takes the place of the oldest. */
#define FRAGMENT_DATAGRAMS_MAX 16
#define FRAGMENT_LIFE_MS 30000

/* All zeros is empty. */
struct fragments {
	struct partial *partials[FRAGMENT_DATAGRAMS_MAX];
	struct partial *finished;
};

/*
 * Returns 0 and makes `packet` the whole, valid until the next call; -EAGAIN while parts are
 * missing; or -EBADMSG for an overlap or an impossible size, which drops all of that datagram.
 */
int fragments_add(struct fragments *fragments, struct packet *packet, int64_t now);
void fragments_free(struct fragments *fragments);
