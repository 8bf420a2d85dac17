#include "posternd/monitor/owner.h"

#include <errno.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <unistd.h>

#include "common/jail/jail.h"
#include "common/timer.h"

static void on_exit_of_owner(UNUSED int fd, UNUSED short what, void *arg)
{
	monitor_note_process(arg, "the owner exited");
	monitor_end(arg, false);
}

int owner_watch(struct monitor *monitor)
{
	event_drop(&monitor->owner_exit);
	/* "policyctl run" still has questions after its command has exited. */
	if (monitor->fds[KEPT_OWNER] < 0 || monitor->adopt->standalone)
		return 0;
	monitor->owner_exit = must(event_new(monitor->base, monitor->fds[KEPT_OWNER], EV_READ,
					     on_exit_of_owner, monitor));
	return event_add(monitor->owner_exit, NULL) ? -EBADF : 0;
}

void owner_kill(const struct monitor *monitor)
{
	if (monitor->fds[KEPT_OWNER] < 0)
		return;
	owner_rights_take(monitor);
	int failed = pidfd_send_signal(monitor->fds[KEPT_OWNER], SIGKILL, NULL, 0);
	owner_rights_leave();
	if (failed)
		monitor_note_process(monitor, "the owner could not be killed");
}

/* The saved ids stay root's, which keeps the user from tracing us meanwhile. */
void owner_rights_take(const struct monitor *monitor)
{
	uid_t user = monitor->adopt->owner;

	if (geteuid() == 0 && user != 0 &&
	    (setresgid(JAIL_UID, JAIL_UID, 0) || setresuid(user, user, 0)))
		die("cannot act as user %u: %m", user);
}

void owner_rights_leave(void)
{
	uid_t real, effective, saved;

	if (getresuid(&real, &effective, &saved) ||
	    (saved == 0 && effective != 0 && (setresuid(0, 0, 0) || setresgid(0, 0, 0))))
		die("cannot act as root again: %m");
}
