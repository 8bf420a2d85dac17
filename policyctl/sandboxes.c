#include "policyctl/sandboxes.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/rundir.h"

#define DESCRIBE_MS 3000

struct tour {
	const json_t *known;
	sandbox_visitor *visit;
	void *arg;
};

static bool is_ours(const char *dir, const char *name)
{
	AUTO(free) char *path = rundir_socket(dir, name);
	struct stat file;

	return lstat(path, &file) == 0 && (geteuid() == 0 || file.st_uid == geteuid());
}

static void visit_socket(const char *dir, const char *name, void *arg)
{
	const struct tour *tour = arg;

	if (json_object_get(tour->known, name))
		return;
	AUTO(client_free) struct client *client = NULL;
	int err = client_connect(dir, name, &client);

	if (!err || (err == -ECONNREFUSED && is_ours(dir, name)))
		tour->visit(name, &client, tour->arg);
	else if (err != -ECONNREFUSED && err != -EACCES && err != -ENOENT)
		say("cannot reach sandbox %s: %s", name, strerror(-err));
}

void sandboxes_but(const json_t *known, sandbox_visitor *visit, void *arg)
{
	AUTO(free) char *own = rundir_own();
	struct tour tour = { known, visit, arg };

	if (strcmp(own, rundir_system()) != 0)
		rundir_each(own, visit_socket, &tour);
	rundir_each(rundir_system(), visit_socket, &tour);
}

void sandboxes_each(sandbox_visitor *visit, void *arg)
{
	sandboxes_but(NULL, visit, arg);
}

void sandboxes_named(const char *name, sandbox_visitor *visit, void *arg)
{
	AUTO(client_free) struct client *client = name ? client_open(name) : NULL;

	if (name)
		visit(name, &client, arg);
	else
		sandboxes_each(visit, arg);
}

const Description *sandbox_try_describe(struct client *client)
{
	Describe describe = DESCRIBE__INIT;
	int patience = client->patience_ms;

	client->patience_ms = DESCRIBE_MS;
	const char *error = client_try(client, &describe.base, NULL, 0);
	client->patience_ms = patience;
	return error ? NULL : client->description;
}
