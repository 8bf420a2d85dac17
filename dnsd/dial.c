/* Gets sockets from policyd, and tells it when each is done with. */
#include "dnsd/dial.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/table.h"
#include "proto/flow.pb-c.h"

struct dialled {
	struct table_node node;
	int fd;
	Protocol protocol;
	bool granted;
	uint64_t id;
};

static struct {
	int placeholder;
	struct ipc *policyd, *grants;
	struct table by_fd;
	struct dialled *waiting;
	int error; /* of the last Grant */
} dialer;

static void release(struct dialled *dialled)
{
	Release message = RELEASE__INIT;

	if (!dialled->granted)
		return;
	dialled->granted = false;
	message.id = dialled->id;
	ipc_send(dialer.policyd, &message.base);
}

static int on_grant(struct ipc_message *message)
{
	const Grant *grant = message->body;
	struct dialled *dialled = MOVE(dialer.waiting);

	if (!dialled)
		return -EPROTO;
	dialer.error = -(int)grant->error;
	if (grant->error)
		return 0;
	dialled->granted = true;
	dialled->id = grant->id;
	return dup3(message->fds[0], dialled->fd, O_CLOEXEC) < 0 ? -errno : 0;
}

static const struct ipc_route routes[] = {
	{ &grant__descriptor, FROM_POLICYD, on_grant },
	{ 0 },
};

void dial_prepare(void)
{
	dialer.placeholder = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (dialer.placeholder < 0)
		die("eventfd: %m");
}

void dial_start(struct ipc *policyd, int grants_fd)
{
	ipc_free(dialer.grants);
	dialer.policyd = policyd;
	dialer.grants = ipc_new(NULL, grants_fd, ROLE__POLICYD, routes, NULL, NULL);
}

int dial_socket(Protocol protocol)
{
	int fd = fcntl(dialer.placeholder, F_DUPFD_CLOEXEC, 0);

	if (fd < 0)
		return -errno;
	struct dialled *dialled = NEW(struct dialled);
	dialled->fd = fd;
	dialled->protocol = protocol;
	table_add(&dialer.by_fd, &dialled->node, &dialled->fd, sizeof(fd));
	return fd;
}

static struct dialled *dialled_find(int fd)
{
	return TABLE_FIND(&dialer.by_fd, &fd, sizeof(fd), struct dialled, node);
}

int dial_connect(int fd, const struct endpoint *to)
{
	struct dialled *dialled = dialled_find(fd);
	Dial message = DIAL__INIT;

	if (!dialled || dialled->granted || !dialer.grants)
		return -EBADF;
	message.protocol = dialled->protocol;
	message.address = addr_to_wire(&to->addr);
	message.port = to->port;
	dialer.waiting = dialled;
	ipc_send(dialer.grants, &message.base);
	if (ipc_wait(dialer.grants, -1))
		die("lost a channel: %s", ipc_error(dialer.grants));
	return dialer.error;
}

void dial_closed(int fd)
{
	AUTO(free) struct dialled *dialled = dialled_find(fd);

	if (!dialled)
		return;
	release(dialled);
	table_remove(&dialer.by_fd, &dialled->node);
}

/* A socket that was shut down is readable for ever, and libunbound would spin on it. */
void dial_revoke(uint64_t id)
{
	TABLE_FOREACH(node, &dialer.by_fd) {
		struct dialled *dialled = CONTAINER_OF(node, struct dialled, node);

		if (dialled->granted && dialled->id == id) {
			dup3(dialer.placeholder, dialled->fd, O_CLOEXEC);
			release(dialled);
		}
	}
}
