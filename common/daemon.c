#include "common/daemon.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <time.h>

#include "proto/audit.pb-c.h"

/* A close handler gets the daemon's own argument, which is opaque here. */
static struct event_base *loop;

static void on_close(UNUSED void *arg, const char *why)
{
	say("lost a channel: %s", why);
	event_base_loopbreak(loop);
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
		daemon->policyd =
			ipc_new(base, DAEMON_POLICYD_FD, ROLE__POLICYD, routes, on_close, arg);
}

int daemon_run(struct daemon *daemon)
{
	event_base_dispatch(daemon->base);
	return 1;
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
