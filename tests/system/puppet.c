/*
 * Installed in place of a daemon, this gives the daemon's channels to the test that listens on
 * its own path with ".socket" added. It lives until the test hangs up, or the monitor kills it.
 */
#include <limits.h>
#include <unistd.h>

#include "common/daemon.h"
#include "common/rundir.h"
#include "proto/flow.pb-c.h"

int main(UNUSED int argc, char **argv)
{
	static const struct ipc_route no_routes[] = { { 0 } };
	const int channels[] = { DAEMON_MONITOR_FD, DAEMON_POLICYD_FD };
	size_t count = strcmp(argv[0], "policyd") == 0 ? 1 : 2;
	char self[PATH_MAX] = "";
	Link link = LINK__INIT;

	if (readlink("/proc/self/exe", self, sizeof(self) - 1) < 0)
		die("/proc/self/exe: %m");
	AUTO(free) char *path = xasprintf("%s.socket", self);
	int fd = unix_connect(path, SOCK_STREAM);
	if (fd < 0)
		die("%s: %s", path, strerror(-fd));

	AUTO(ipc_free) struct ipc *test = ipc_new(NULL, fd, ROLE__OPERATOR, no_routes, NULL, NULL);
	ipc_send_fds(test, &link.base, channels, count);
	while (count--)
		close(channels[count]);
	ipc_wait(test, -1);
	return 0;
}
