/* policyctl own, restart and remove. */
#include <errno.h>
#include <limits.h>
#include <sys/pidfd.h>

#include "common/rundir.h"
#include "policyctl/policyctl.h"
#include "policyctl/sandboxes.h"

int own_main(int argc, char **argv)
{
	Own own = OWN__INIT;
	uint64_t pid;

	expect_only_operands(argc, argv, 2);
	if (number_parse(argv[optind + 1], INT_MAX, &pid) || !pid)
		usage_error("\"%s\" is no process id", argv[optind + 1]);
	AUTO(client_free) struct client *client = client_open(argv[optind]);
	AUTO_FD int process = pidfd_open(pid, 0);
	if (process < 0)
		die("process %s: %m", argv[optind + 1]);
	client_call(client, &own.base, &process, 1);
	return 0;
}

int restart_main(int argc, char **argv)
{
	Restart restart = RESTART__INIT;

	expect_only_operands(argc, argv, 1);
	AUTO(client_free) struct client *client = client_open(argv[optind]);
	client_call(client, &restart.base, NULL, 0);
	return 0;
}

static bool clear_in(const char *dir, const char *name)
{
	AUTO(free) char *path = rundir_socket(dir, name);

	return unix_clear(path);
}

/* A dead monitor leaves its socket, so that "list" can say so. */
static void remove_dead(const char *name)
{
	AUTO(free) char *own = rundir_own();
	Remove request = REMOVE__INIT;

	if (clear_in(own, name) || clear_in(rundir_system(), name))
		return;
	AUTO(client_free) struct client *service = client_open_service(name);
	request.name = (char *)name;
	client_call(service, &request.base, NULL, 0);
}

/* A sandbox of "policyctl run" is its caller's, and no part of the service. */
static void remove_each(const char *name, struct client **client, void *status)
{
	Remove request = REMOVE__INIT;

	if (!*client) {
		remove_dead(name);
		return;
	}
	const Description *description = sandbox_try_describe(*client);
	if (description && description->standalone)
		return;
	const char *error = description ? client_try(*client, &request.base, NULL, 0)
					: ipc_error((*client)->ipc);
	if (error && strcmp(error, IPC_CLOSED) != 0) {
		say("%s: %s", name, error);
		*(int *)status = 1;
	}
}

int remove_main(int argc, char **argv)
{
	static const struct option options[] = { { "all", no_argument, NULL, 'a' }, { 0 } };
	AUTO(client_free) struct client *client = NULL;
	Remove request = REMOVE__INIT;
	bool all = false;
	int status = 0;

	while (next_option(argc, argv, "", options) != -1)
		all = true;
	expect_operands(argc, !all, !all);
	if (all)
		sandboxes_each(remove_each, &status);
	else if (client_find(argv[optind], &client) == -ECONNREFUSED)
		remove_dead(argv[optind]);
	else
		client_call(client ? client : (client = client_open(argv[optind])), &request.base,
			    NULL, 0);
	return status;
}
