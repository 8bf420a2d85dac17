#include "posternd/monitor/attachment.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "common/link/link.h"
#include "common/rundir.h"
#include "common/timer.h"
#include "posternd/monitor/children.h"
#include "posternd/monitor/owner.h"

#define REST_MS 100
/* As far as the host allows: the usual size holds only three large frames. */
#define SEND_BUFFER_SIZE (512 * 1024)

struct attachment {
	struct event *arrival, *rest;
};

struct attachment *attachment_new(void)
{
	return NEW(struct attachment);
}

static bool is_stream(const struct monitor *monitor)
{
	return monitor->attach->framing == ATTACH__FRAMING__STREAM;
}

void attachment_send(const struct monitor *monitor, bool inherited)
{
	Attach attach = ATTACH__INIT;

	if (monitor->fds[KEPT_LINK] < 0 || !monitor->sandbox)
		return;
	attach.framing = monitor->attach->framing;
	attach.inherited = inherited;
	ipc_send_fds(child_channel(monitor, ROLE__NETD), &attach.base, &monitor->fds[KEPT_LINK], 1);
}

static bool link_is_up(const struct monitor *monitor)
{
	struct pollfd link = { .fd = monitor->fds[KEPT_LINK], .events = POLLRDHUP };

	return link.fd >= 0 && poll(&link, 1, 0) == 0;
}

/* A second VMM cannot take the link from the first. */
static int accept_stream(const struct monitor *monitor, int listener)
{
	AUTO_FD int link = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	return link_is_up(monitor) ? -1 : fd_move(&link);
}

/*
 * netd cannot name an address, so the socket is connected to whoever sent the first datagram.
 * The sender chose that address, so the path is followed with the owner's rights, not root's.
 */
static int accept_datagrams(const struct monitor *monitor, int socket)
{
	struct sockaddr_un sender;
	socklen_t len = sizeof(sender);

	if (recvfrom(socket, NULL, 0, MSG_PEEK | MSG_DONTWAIT, (struct sockaddr *)&sender, &len) <
	    0)
		return -1;
	owner_rights_take(monitor);
	int failed = connect(socket, (struct sockaddr *)&sender, len);
	owner_rights_leave();
	if (failed) {
		recv(socket, NULL, 0, MSG_DONTWAIT);
		return -1;
	}
	event_del(monitor->attachment->arrival);
	return fcntl(socket, F_DUPFD_CLOEXEC, 0);
}

static void on_arrival(int socket, UNUSED short what, void *arg)
{
	struct monitor *monitor = arg;
	int link = is_stream(monitor) ? accept_stream(monitor, socket)
				      : accept_datagrams(monitor, socket);

	/* The owner chose this socket, and can make it readable for ever. */
	if (link < 0) {
		event_del(monitor->attachment->arrival);
		timer_arm(monitor->attachment->rest, REST_MS);
		return;
	}
	setsockopt(link, SOL_SOCKET, SO_SNDBUF, &(int){ SEND_BUFFER_SIZE }, sizeof(int));
	monitor_keep(monitor, KEPT_LINK, &link);
	attachment_send(monitor, false);
	monitor_note_process(monitor, "a VMM attached");
}

static void on_rested(UNUSED int fd, UNUSED short what, void *arg)
{
	event_add(((const struct attachment *)arg)->arrival, NULL);
}

static void await_vmm(struct monitor *monitor)
{
	struct sockaddr nobody = { .sa_family = AF_UNSPEC };

	if (!is_stream(monitor)) {
		fd_close(&monitor->fds[KEPT_LINK]);
		(void)!connect(monitor->fds[KEPT_VMM_SOCKET], &nobody, sizeof(nobody));
	}
	event_add(monitor->attachment->arrival, NULL);
}

void attachment_detached(struct monitor *monitor)
{
	/* netd may be speaking of the link before this one. */
	if (monitor->fds[KEPT_LINK] < 0 || (is_stream(monitor) && link_is_up(monitor)))
		return;
	fd_close(&monitor->fds[KEPT_LINK]);
	monitor_note_process(monitor, "the VMM detached");
	if (monitor->attachment->arrival)
		await_vmm(monitor);
}

void attachment_cut(struct monitor *monitor)
{
	event_drop(&monitor->attachment->arrival);
	event_drop(&monitor->attachment->rest);
	fd_close(&monitor->fds[KEPT_VMM_SOCKET]);
	fd_close(&monitor->fds[KEPT_LINK]);
	if (!monitor->attach || !*monitor->attach->path)
		return;
	owner_rights_take(monitor);
	unix_clear(monitor->attach->path);
	owner_rights_leave();
}

static char *open_in_namespace(struct monitor *monitor)
{
	const AttachTo *attach = monitor->attach;
	struct link_result result;

	if (!*monitor->adopt->netns_dir || !sandbox_name_valid(attach->netns))
		return xstrdup("posternd attaches only to the namespaces in its netns_dir");
	AUTO(free) char *path = xasprintf("%s/%s", monitor->adopt->netns_dir, attach->netns);
	AUTO_FD int netns = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	if (netns < 0)
		return xasprintf("%s: %m", path);
	struct link_request request = { .netns = netns,
					.interface = monitor->sandbox->interface,
					.vmm_tap = attach->vmm_tap,
					.vmm_uid = monitor->adopt->owner };
	int link = link_open(&request, &result);
	if (link < 0)
		return xasprintf("%s: %s", path, result.error);
	monitor_keep(monitor, KEPT_LINK, &link);
	return NULL;
}

char *attachment_open(struct monitor *monitor)
{
	int socket = monitor->fds[KEPT_VMM_SOCKET];

	if (monitor->terminated)
		return NULL;
	if (socket >= 0) {
		evutil_make_socket_nonblocking(socket);
		monitor->attachment->arrival = must(event_new(
			monitor->base, socket, EV_READ | EV_PERSIST, on_arrival, monitor));
		monitor->attachment->rest =
			must(evtimer_new(monitor->base, on_rested, monitor->attachment));
		await_vmm(monitor);
	} else if (*monitor->attach->netns && monitor->phase == PHASE_STARTING) {
		return open_in_namespace(monitor);
	}
	return NULL;
}
