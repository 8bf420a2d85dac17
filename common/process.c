#include "common/process.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "common/buf.h"

/* Appends the way from the folder `from` to the folder `to`, both absolute. */
static void add_relative_path(struct buf *path, const char *from, const char *to)
{
	for (;;) {
		from += strspn(from, "/");
		to += strspn(to, "/");
		size_t len = strcspn(from, "/");
		if (!len || len != strcspn(to, "/") || strncmp(from, to, len) != 0)
			break;
		from += len;
		to += len;
	}
	for (; *from; from += strspn(from, "/")) {
		buf_add_text(path, "/..");
		from += strcspn(from, "/");
	}
	buf_printf(path, "/%s", to);
}

int process_open(const char *own_dir, const char *name)
{
	AUTO_BUF struct buf path = { 0 };
	char self[PATH_MAX] = "";

	if (readlink("/proc/self/exe", self, sizeof(self) - 1) < 0)
		return -errno;
	buf_add_text(&path, dirname(self));
	add_relative_path(&path, own_dir, PKGLIBEXECDIR);
	buf_printf(&path, "/%s", name);
	int fd = open(buf_text(&path), O_PATH | O_CLOEXEC);
	return fd < 0 ? -errno : fd;
}

/* Lifts every descriptor clear of the targets first, so that no move overwrites a later one. */
static int arrange_fds(const int *fds, int n_fds)
{
	int lifted[PROCESS_MAX_FDS];

	for (int i = 0; i < n_fds; i++) {
		int fd = fds[i] >= 0 ? fds[i] : open("/dev/null", O_RDWR | O_CLOEXEC);

		lifted[i] = fcntl(fd, F_DUPFD_CLOEXEC, n_fds);
	}
	for (int i = 0; i < n_fds; i++)
		if (dup2(lifted[i], i) < 0)
			return -1;
	return close_range(n_fds, ~0U, CLOSE_RANGE_CLOEXEC);
}

void process_become(int executable, char *const argv[], const int *fds, int n_fds)
{
	sigset_t none;

	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	executable = fcntl(executable, F_DUPFD_CLOEXEC, n_fds);
	if (executable >= 0 && arrange_fds(fds, n_fds) == 0)
		fexecve(executable, argv, (char *[]){ NULL });
	say("cannot execute %s: %m", argv[0]);
	_exit(127);
}
