#include "common/adopt.h"

#include <errno.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/process.h"
#include "common/rundir.h"

#define ADOPT_MS 5000

static int bind_for_owner(const Adopt *adopt)
{
	mode_t mask = umask(0177);
	AUTO_FD int fd = unix_bind(adopt->socket_path, SOCK_STREAM);

	umask(mask);
	if (fd >= 0 && adopt->owner != geteuid() && lchown(adopt->socket_path, adopt->owner, -1))
		return -errno;
	return fd_move(&fd);
}

static pid_t spawn(const struct adoption *adoption, int *channel)
{
	AUTO_FD int monitor = process_open(adoption->own_dir, role_name(ROLE__MONITOR));
	int ends[2];

	if (monitor < 0)
		return monitor;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		return -errno;
	AUTO_FD int theirs = ends[1];
	*channel = ends[0];
	pid_t pid = fork();
	if (pid == 0)
		process_become(monitor, (char *[]){ "postern-monitor", NULL },
			       (int[]){ -1, -1, adoption->console, theirs }, 4);
	return pid < 0 ? -errno : pid;
}

pid_t adopt_start(const struct adoption *adoption, struct ipc **parent)
{
	static const struct ipc_route no_routes[] = { { 0 } };
	AUTO_FD int listener = bind_for_owner(adoption->adopt);
	AUTO_FD int channel = -1;

	if (listener < 0)
		return listener;
	pid_t pid = spawn(adoption, &channel);
	if (pid < 0) {
		unlink(adoption->adopt->socket_path);
		return pid;
	}
	*parent = ipc_new(NULL, fd_move(&channel), ROLE__MONITOR, no_routes, NULL, NULL);
	ipc_send_fds(*parent, &adoption->adopt->base,
		     (int[]){ adoption->connection, listener, adoption->floor, adoption->ca_key },
		     adoption->ca_key < 0 ? 3 : 4);
	ipc_drain(*parent, ADOPT_MS);
	return pid;
}
