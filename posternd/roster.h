/*
 * The running sandboxes: their slots and their users. Nothing is stored; a new posternd asks the
 * monitors that it finds.
 */
#pragma once

#include "posternd/posternd.h"

struct roster *roster_new(struct posternd *posternd);

/* Hands `connection` to a new monitor. Returns NULL, or an error for the caller to free. */
char *roster_add(struct posternd *posternd, const Reserve *reserve, uid_t uid, int connection);

/* Sends every monitor the current floor; a failure is logged. */
void roster_apply_floor(struct posternd *posternd);
