/* The end of an answer to an operator. */
#pragma once

#include "common/ipc/ipc.h"

/* Sends Done at once, with "" for success. Accepts a NULL channel. */
void control_answer(struct ipc *channel, const char *error);
