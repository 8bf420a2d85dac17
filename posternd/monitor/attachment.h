/* The guest's link: awaiting a VMM, and handing its connection to netd. */
#pragma once

#include "posternd/monitor/monitor.h"

struct attachment *attachment_new(void);

/* Once the sandbox is known. Returns NULL, or an error for the caller to free. */
char *attachment_open(struct monitor *monitor);
/* Gives netd the link, if both are there. It is `inherited` if an earlier netd may have had it. */
void attachment_send(const struct monitor *monitor, bool inherited);
/* Lets go of a VMM that has gone, and awaits the next. */
void attachment_detached(struct monitor *monitor);
/* For good. Removes the socket file that VMMs came to. */
void attachment_cut(struct monitor *monitor);
