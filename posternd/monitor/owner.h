/* The process that owns a sandbox, usually its VMM; and acting with its user's rights only. */
#pragma once

#include "posternd/monitor/monitor.h"

/* Ends the sandbox when the process in KEPT_OWNER exits. Returns 0 or a negative errno. */
int owner_watch(struct monitor *monitor);
void owner_kill(const struct monitor *monitor);

/* Between these two, a monitor that is root has the rights of the sandbox's user. */
void owner_rights_take(const struct monitor *monitor);
void owner_rights_leave(void);
