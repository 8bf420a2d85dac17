/* What an operator may ask of a monitor. Each handler's argument is its struct client. */
#pragma once

#include "common/ipc/ipc.h"

extern const struct ipc_route request_routes[];
