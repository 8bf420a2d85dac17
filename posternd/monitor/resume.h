/* Moving a sandbox to the installed monitor, in the same process. */
#pragma once

#include "posternd/monitor/monitor.h"

/* Executes "monitor FD", where FD holds a Resume. No daemon may be running. */
_Noreturn void resume_execute(const struct monitor *monitor);

/* Fills `monitor` from that descriptor, or exits. */
void resume_load(struct monitor *monitor, const char *fd);
