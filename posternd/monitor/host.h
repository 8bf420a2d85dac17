/* What policyd needs of the host's file system, which it cannot see. */
#pragma once

#include "posternd/monitor/monitor.h"

void host_send_resolvers(struct ipc *policyd);
void host_send_syslog(const struct monitor *monitor, struct ipc *policyd);

/* The system's roots, or an empty file if there are none. */
int host_open_roots(void);
