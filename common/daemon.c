#include "common/daemon.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <time.h>

#include "proto/audit.pb-c.h"

/* A close handler gets the daemon's own argument, which is opaque here. */
static struct event_base *loop;
static int status;

static void on_close(UNUSED void *arg, const char *why)
{
	if (strcmp(why, IPC_CLOSED) != 0) {
		say("lost a channel: %s", why);
		status = 1;
	}
	event_base_loopbreak(loop);
}

static int on_sync(struct ipc_message *message)
{
	ipc_send(message->channel, message->body);
	return 0;
}

/* The daemon's own routes, after the one that every daemon answers alike. */
static const struct ipc_route *with_sync(const struct ipc_route *routes)
{
	size_t count = 1;

	while (routes[count - 1].type)
		count++;
	struct ipc_route *all = xcalloc(count + 1, sizeof(*all));
	all[0] = (struct ipc_route){ &sync__descriptor, FROM_POLICYD, on_sync };
	memcpy(all + 1, routes, count * sizeof(*all));
	return all;
}

void daemon_start(struct daemon *daemon, struct event_base *base, Role role,
		  const struct jail_rule *jail, const struct ipc_route *routes, void *arg)
{
	if (!base)
		die("cannot make an event loop: %m");
	/* Before Linux 6.14 a program executed by descriptor is named after that number. */
	prctl(PR_SET_NAME, role_name(role));
	signal(SIGPIPE, SIG_IGN);
	tzset();
	jail_enter(jail);

	loop = base;
	*daemon = (struct daemon){ .base = base };
	daemon->monitor = ipc_new(base, DAEMON_MONITOR_FD, ROLE__MONITOR, routes, on_close, arg);
	if (role != ROLE__POLICYD)
		daemon->policyd = ipc_new(base, DAEMON_POLICYD_FD, ROLE__POLICYD, with_sync(routes),
					  on_close, arg);
}

int daemon_run(struct daemon *daemon)
{
	return event_base_dispatch(daemon->base) ? 1 : status;
}

void daemon_notice(struct daemon *daemon, const char *format, ...)
{
	Notice notice = NOTICE__INIT;
	va_list arguments;
	char text[512];

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	notice.text = text;
	ipc_send(daemon->policyd, &notice.base);
}
