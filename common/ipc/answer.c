#include "common/ipc/answer.h"

#include "proto/control.pb-c.h"

void control_answer(struct ipc *channel, const char *error)
{
	Done done = DONE__INIT;

	if (!channel)
		return;
	done.error = (char *)error;
	ipc_send(channel, &done.base);
	ipc_drain(channel, 0);
}
