#include "posternd/monitor/control.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "common/rundir.h"
#include "common/timer.h"
#include "posternd/monitor/requests.h"

/* Root has as many again, so that a user cannot keep the floor from being applied. */
#define CLIENTS_MAX 32
#define IDLE_MS 120000
#define BACKLOG_MAX (4 << 20)
#define REQUEST_MAX (1 << 20)

struct control {
	LIST_HEAD(, client) clients;
	size_t count;
};

struct control *control_new(void)
{
	return NEW(struct control);
}

void client_free(struct client *client)
{
	struct monitor *monitor = client->monitor;

	if (client->founder && monitor->phase == PHASE_STARTING)
		monitor_end(monitor, false);
	/* This copy closes at exit, which tells a founder that failed that its slot is free. */
	if (client->founder && monitor->phase == PHASE_ENDING)
		fcntl(ipc_fd(client->channel), F_DUPFD_CLOEXEC, 0);
	changes_forget_requester(monitor, client->channel);
	change_free(client->staged);
	ipc_free(client->channel);
	event_free(client->idle);
	LIST_REMOVE(client, link);
	monitor->control->count--;
	free(client);
}

static void on_close(void *arg, UNUSED const char *why)
{
	client_free(arg);
}

static void on_idle(UNUSED int fd, UNUSED short what, void *arg)
{
	client_free(arg);
}

struct client *control_admit(struct monitor *monitor, int fd, uid_t uid)
{
	struct client *client = NEW(struct client);

	*client = (struct client){
		.monitor = monitor,
		.channel = ipc_new(monitor->base, fd, ROLE__OPERATOR, request_routes, on_close,
				   client),
		.idle = must(evtimer_new(monitor->base, on_idle, client)),
		.uid = uid,
	};
	ipc_set_limit(client->channel, REQUEST_MAX);
	ipc_set_backlog_limit(client->channel, BACKLOG_MAX);
	/* "policyctl run" keeps its connection for as long as its command takes. */
	if (!monitor->adopt->standalone)
		timer_arm(client->idle, IDLE_MS);
	LIST_INSERT_HEAD(&monitor->control->clients, client, link);
	monitor->control->count++;
	return client;
}

static void on_connection(int listener, UNUSED short what, void *arg)
{
	struct monitor *monitor = arg;
	uid_t uid;
	AUTO_FD int fd = unix_accept(listener, &uid);

	if (fd >= 0 && (uid == 0 || uid == monitor->adopt->owner) &&
	    monitor->control->count < (uid ? CLIENTS_MAX : 2 * CLIENTS_MAX))
		control_admit(monitor, fd_move(&fd), uid);
}

void control_listen(struct monitor *monitor)
{
	int listener = monitor->fds[KEPT_CONTROL];

	evutil_make_socket_nonblocking(listener);
	event_add(must(event_new(monitor->base, listener, EV_READ | EV_PERSIST, on_connection,
				 monitor)),
		  NULL);
}
