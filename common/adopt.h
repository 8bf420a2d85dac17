/* Starting a monitor, as posternd and "policyctl run" both do. */
#pragma once

#include "common/ipc/ipc.h"
#include "proto/control.pb-c.h"

struct adoption {
	const char *own_dir; /* for process_open */
	const Adopt *adopt;
	int connection; /* the connection on which the sandbox will be made */
	int floor;
	int ca_key;  /* or -1 */
	int console; /* the monitor's standard error, or -1 */
};

/*
 * Binds adopt->socket_path for its owner alone, and starts the monitor. Returns its pid, with the
 * channel that a standalone one lasts by in `*parent`; or a negative errno, -EADDRINUSE if the
 * name is taken. Keeps none of the descriptors.
 */
pid_t adopt_start(const struct adoption *adoption, struct ipc **parent);
