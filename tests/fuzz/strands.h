/* Plays the far end of the channel between netd and tlsd, so that a script sees a socket. */
#pragma once

#include "tests/fuzz/stage.h"

/* Makes flow `id` socket 0. `peer` is the daemon that is played. */
void strands_add(uint64_t id, Role peer);
void strands_hear(const struct ipc_message *message);
void strands_clear(void);
