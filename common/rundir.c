#include "common/rundir.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/util.h"

bool sandbox_name_valid(const char *name)
{
	size_t len = 0;

	while (isalnum((unsigned char)name[len]) || (len && name[len] && strchr("._-", name[len])))
		len++;
	return len && len <= SANDBOX_NAME_MAX && !name[len];
}

static const char *variable(const char *name)
{
	const char *value = getenv(name);

	return value && *value ? value : NULL;
}

const char *rundir_system(void)
{
	const char *given = variable("POSTERN_RUN_DIR");

	return given ? given : RUNDIR_SYSTEM;
}

char *rundir_own(void)
{
	const char *session = variable("XDG_RUNTIME_DIR");

	if (variable("POSTERN_RUN_DIR") || (!session && geteuid() == 0))
		return xstrdup(rundir_system());
	return session ? xasprintf("%s/postern", session) : xasprintf("/tmp/postern-%u", geteuid());
}

char *rundir_socket(const char *dir, const char *name)
{
	return xasprintf("%s/%s" RUNDIR_SUFFIX, dir, name);
}

void rundir_each(const char *dir, void (*visit)(const char *dir, const char *name, void *arg),
		 void *arg)
{
	struct dirent **entries = NULL;
	int count = scandir(dir, &entries, NULL, versionsort);

	for (int i = 0; i < count; i++) {
		char *name = entries[i]->d_name;
		char *suffix = strrchr(name, '.');

		if (suffix && strcmp(suffix, RUNDIR_SUFFIX) == 0) {
			*suffix = '\0';
			if (sandbox_name_valid(name))
				visit(dir, name, arg);
		}
		free(entries[i]);
	}
	free(entries);
}

static int unix_socket(const char *path, int type,
		       int (*aim)(int fd, const struct sockaddr_un *address))
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	if (strlen(path) >= sizeof(address.sun_path))
		return -ENAMETOOLONG;
	memcpy(address.sun_path, path, strlen(path));
	AUTO_FD int fd = socket(AF_UNIX, type | SOCK_CLOEXEC, 0);
	return fd < 0 || aim(fd, &address) ? -errno : fd_move(&fd);
}

static int connect_to(int fd, const struct sockaddr_un *address)
{
	return connect(fd, (const struct sockaddr *)address, sizeof(*address));
}

static int bind_to(int fd, const struct sockaddr_un *address)
{
	if (bind(fd, (const struct sockaddr *)address, sizeof(*address)))
		return -1;
	return listen(fd, SOMAXCONN) && errno != EOPNOTSUPP ? -1 : 0;
}

int unix_connect(const char *path, int type)
{
	return unix_socket(path, type, connect_to);
}

/* Knocks as a datagram socket, which a live listener refuses by type without noticing. */
bool unix_clear(const char *path)
{
	struct stat file;

	if (lstat(path, &file) || !S_ISSOCK(file.st_mode))
		return false;
	AUTO_FD int fd = unix_connect(path, SOCK_DGRAM);
	return fd == -ECONNREFUSED && unlink(path) == 0;
}

int unix_bind(const char *path, int type)
{
	int fd = unix_socket(path, type, bind_to);

	if (fd == -EADDRINUSE && unix_clear(path))
		fd = unix_socket(path, type, bind_to);
	return fd;
}

int unix_peer(int fd, uid_t *uid)
{
	struct ucred peer = { .uid = -1 };
	int failed = getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) });

	*uid = peer.uid;
	return failed ? -errno : 0;
}

int unix_accept(int listener, uid_t *uid)
{
	AUTO_FD int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);

	*uid = -1;
	int err = fd < 0 ? -errno : unix_peer(fd, uid);

	return err ? err : fd_move(&fd);
}
