/* posternd: its command line, becoming a daemon, and its signals. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <syslog.h>
#include <unistd.h>

#include "common/rundir.h"
#include "posternd/roster.h"
#include "posternd/service.h"

#define EXIT_USAGE 2

static void open_log(const struct posternd *posternd)
{
	openlog("posternd", LOG_PID | (posternd->foreground ? LOG_PERROR : 0),
		posternd->config->syslog.facility);
}

static void on_sighup(UNUSED int signal, UNUSED short what, void *arg)
{
	struct posternd *posternd = arg;
	AUTO(free) char *error = NULL;
	struct config *config = config_load(posternd->config_path, &error);

	if (!config) {
		syslog(LOG_ERR, "%s; the previous configuration is still in force", error);
		return;
	}
	config_free(posternd->config);
	posternd->config = config;
	open_log(posternd);
	if (service_set_group(posternd))
		syslog(LOG_ERR, "cannot give the socket to socket_group: %m");
	roster_apply_floor(posternd);
	syslog(LOG_INFO, "configuration reloaded");
}

static void on_sigterm(UNUSED int signal, UNUSED short what, void *arg)
{
	event_base_loopbreak(((const struct posternd *)arg)->base);
}

static void on_sigchld(UNUSED int signal, UNUSED short what, UNUSED void *arg)
{
	int status;

	for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
		if (status)
			syslog(LOG_ERR, "monitor %d died, and its sandbox with it", pid);
}

static void catch_signal(struct posternd *posternd, int signal, event_callback_fn handler)
{
	event_add(must(evsignal_new(posternd->base, signal, handler, posternd)), NULL);
}

/* Returns in the child, with a descriptor whose closing after one byte lets the parent exit 0. */
static int detach(void)
{
	int ready[2];
	char byte;

	if (pipe2(ready, O_CLOEXEC))
		die("pipe: %m");
	pid_t child = fork();
	if (child < 0)
		die("fork: %m");
	close(ready[child ? 1 : 0]);
	if (child)
		exit(read(ready[0], &byte, 1) != 1);
	setsid();
	return ready[1];
}

static void announce_ready(int ready)
{
	AUTO_FD int null = open("/dev/null", O_RDWR | O_CLOEXEC);

	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		dup2(null, fd);
	if (write(ready, "", 1) != 1)
		exit(1);
	close(ready);
}

static char *write_pid(const char *dir)
{
	char *path = xasprintf("%s/posternd.pid", dir);
	AUTO_FD int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0644);

	if (fd < 0 || dprintf(fd, "%d\n", getpid()) < 0)
		die("%s: %m", path);
	return path;
}

static void prepare_process(struct posternd *posternd)
{
	struct rlimit files;

	umask(022);
	signal(SIGPIPE, SIG_IGN);
	if (mkdir(rundir_system(), 0755) && errno != EEXIST)
		die("%s: %m", rundir_system());
	posternd->run_dir = realpath(rundir_system(), NULL);
	if (!posternd->run_dir || chdir("/") || getrlimit(RLIMIT_NOFILE, &files))
		die("%s: %m", rundir_system());
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
}

static void serve(struct posternd *posternd)
{
	prepare_process(posternd);
	int ready = posternd->foreground ? -1 : detach();
	posternd->base = must(event_base_new());
	open_log(posternd);
	catch_signal(posternd, SIGHUP, on_sighup);
	catch_signal(posternd, SIGTERM, on_sigterm);
	catch_signal(posternd, SIGINT, on_sigterm);
	catch_signal(posternd, SIGCHLD, on_sigchld);
	posternd->service = service_new(posternd);
	if (service_set_group(posternd))
		die("cannot give the socket to socket_group: %m");
	AUTO(free) char *pid_path = write_pid(posternd->run_dir);
	posternd->roster = roster_new(posternd);
	roster_apply_floor(posternd);
	syslog(LOG_INFO, "version %s is ready", PACKAGE_VERSION);
	if (ready >= 0)
		announce_ready(ready);

	event_base_dispatch(posternd->base);
	unlink(pid_path);
	service_unlink(posternd);
}

static int usage(FILE *out, int status)
{
	fprintf(out, "usage: posternd [-f] [-n] [-c FILE]\n"
		     "  -f       stay in the foreground\n"
		     "  -n       check the configuration and exit\n"
		     "  -c FILE  read FILE instead of " CONFIG_PATH "\n");
	return status;
}

int main(int argc, char **argv)
{
	static struct posternd posternd;
	AUTO(free) char *error = NULL;
	AUTO(free) char *here = getcwd(NULL, 0);
	bool check_only = false;

	for (int option; (option = getopt(argc, argv, "c:fhn")) != -1;) {
		if (option == 'c')
			posternd.config_path =
				*optarg == '/' || !here ? optarg : xasprintf("%s/%s", here, optarg);
		else if (option == 'f')
			posternd.foreground = true;
		else if (option == 'n')
			check_only = true;
		else
			return option == 'h' ? usage(stdout, 0) : usage(stderr, EXIT_USAGE);
	}
	if (optind < argc)
		return usage(stderr, EXIT_USAGE);

	posternd.config = config_load(posternd.config_path, &error);
	if (!posternd.config) {
		say("%s", error);
		return EXIT_USAGE;
	}
	if (!check_only)
		serve(&posternd);
	return 0;
}
