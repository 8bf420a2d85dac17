/* The operator's connections: who may make one, and what they may ask. */
#pragma once

#include "common/ipc/answer.h"
#include "posternd/monitor/changes.h"

struct client {
	struct monitor *monitor;
	LIST_ENTRY(client) link;
	struct ipc *channel;
	struct event *idle;
	uid_t uid;
	bool founder;	       /* it makes the sandbox */
	bool own_ca;	       /* and brought a key of its own */
	struct change *staged; /* what it has sent ahead of its next change, or NULL */
};

struct control *control_new(void);
/* Accepts connections on KEPT_CONTROL. */
void control_listen(struct monitor *monitor);
/* Takes `fd`, which is already vetted. */
struct client *control_admit(struct monitor *monitor, int fd, uid_t uid);
void client_free(struct client *client);
