#include "policyctl/client.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/adopt.h"
#include "common/policy/policy.h"
#include "common/rundir.h"
#include "common/sealed.h"
#include "policyctl/policyctl.h"

/* Longer than a monitor waits for its own daemons. */
#define ANSWER_MS 45000
#define ANSWER_MAX (40 << 20)

static int on_done(struct ipc_message *message)
{
	struct client *client = message->arg;
	const Done *done = message->body;
	char *outcome = arena_copy(&client->arena, reader_of_text(done->error));

	make_inert(outcome);
	client->outcome = outcome;
	return 0;
}

static int on_reservation(struct ipc_message *message)
{
	struct client *client = message->arg;

	client->reservation = arena_clone(&client->arena, message->body);
	client->outcome = "";
	return 0;
}

static int on_description(struct ipc_message *message)
{
	struct client *client = message->arg;

	if (!((const Description *)message->body)->sandbox)
		return -EBADMSG;
	client->description = arena_clone(&client->arena, message->body);
	for (size_t i = 0; i < IPC_MAX_FDS; i++) {
		fd_close(&client->fds[i]);
		client->fds[i] = fd_move(&message->fds[i]);
	}
	return 0;
}

static int on_row(struct ipc_message *message)
{
	const struct client *client = message->arg;
	json_t *row = json_loadb((const char *)message->payload.data, message->payload.len,
				 JSON_ALLOW_NUL, NULL);
	bool good = json_is_object(row) && client->on_row;

	if (good)
		client->on_row(row, client->row_arg);
	json_decref(row);
	return good ? 0 : -EBADMSG;
}

static struct client *client_new(const char *name, int fd)
{
	static const struct ipc_route routes[] = {
		{ &row__descriptor, FROM_MONITOR, on_row },
		{ &done__descriptor, FROM_MONITOR, on_done },
		{ &reservation__descriptor, FROM_MONITOR, on_reservation },
		{ &description__descriptor, FROM_MONITOR, on_description },
		{ 0 },
	};
	struct client *client = NEW(struct client);

	client->name = xstrdup(name);
	client->ipc = ipc_new(NULL, fd, ROLE__MONITOR, routes, NULL, client);
	client->patience_ms = ANSWER_MS;
	ipc_set_limit(client->ipc, ANSWER_MAX);
	memset(client->fds, -1, sizeof(client->fds));
	return client;
}

void client_free(struct client *client)
{
	if (!client)
		return;
	ipc_free(client->ipc);
	ipc_free(client->leash);
	if (client->monitor > 0)
		waitpid(client->monitor, NULL, 0);
	for (size_t i = 0; i < IPC_MAX_FDS; i++)
		fd_close(&client->fds[i]);
	arena_free(&client->arena);
	free(client->name);
	free(client);
}

/* Secrets go down this connection, so its far end must be root's or our own. */
static int connect_trusted(const char *path)
{
	AUTO_FD int fd = unix_connect(path, SOCK_STREAM | SOCK_NONBLOCK);
	uid_t uid;

	if (fd < 0)
		return fd;
	int err = unix_peer(fd, &uid);
	if (!err && uid != 0 && uid != geteuid())
		err = -EACCES;
	return err ? err : fd_move(&fd);
}

int client_connect(const char *dir, const char *name, struct client **out)
{
	AUTO(free) char *path = rundir_socket(dir, name);
	int fd = connect_trusted(path);

	if (fd < 0)
		return fd;
	*out = client_new(name, fd);
	return 0;
}

void client_check_name(const char *name)
{
	if (!sandbox_name_valid(name))
		usage_error("\"%s\" cannot name a sandbox; use up to %d letters, digits, '.', '_' "
			    "and '-', starting with a letter or a digit",
			    name, SANDBOX_NAME_MAX);
}

int client_find(const char *name, struct client **out)
{
	AUTO(free) char *own = rundir_own();

	client_check_name(name);
	int err = client_connect(own, name, out);
	if (!err || strcmp(own, rundir_system()) == 0)
		return err;
	int next = client_connect(rundir_system(), name, out);
	return next == -ENOENT ? err : next;
}

struct client *client_open(const char *name)
{
	struct client *client = NULL;
	int err = client_find(name, &client);

	if (err == -ENOENT)
		die("no sandbox is named %s; see policyctl list", name);
	if (err == -EACCES)
		die("sandbox %s belongs to another user", name);
	if (err == -ECONNREFUSED)
		die("sandbox %s is dead; clear it with: policyctl remove %s", name, name);
	if (err)
		die("cannot reach sandbox %s: %s", name, strerror(-err));
	return client;
}

struct client *client_open_service(const char *name)
{
	AUTO(free) char *path = xasprintf("%s/%s", rundir_system(), RUNDIR_SERVICE);
	int fd = connect_trusted(path);

	if (fd == -ENOENT || fd == -ECONNREFUSED)
		die("posternd is not running (%s); start it with %s/init.d/postern start, or use "
		    "policyctl run, which needs no service",
		    path, SYSCONFDIR);
	if (fd == -EACCES)
		die("%s: permission denied; only root and members of posternd's socket_group may "
		    "add sandboxes",
		    path);
	if (fd < 0)
		die("%s: %s", path, strerror(-fd));
	return client_new(name, fd);
}

const char *client_try(struct client *client, const ProtobufCMessage *request, const int *fds,
		       size_t n_fds)
{
	ipc_send_fds(client->ipc, request, fds, n_fds);
	client->outcome = NULL;
	while (!client->outcome)
		if (ipc_wait(client->ipc, client->patience_ms) && !client->outcome)
			client->outcome = ipc_error(client->ipc);
	return *client->outcome ? client->outcome : NULL;
}

void client_call(struct client *client, const ProtobufCMessage *request, const int *fds,
		 size_t n_fds)
{
	const char *error = client_try(client, request, fds, n_fds);

	if (error)
		die("%s: %s", client->name, error);
}

void client_put_vault(struct client *client, int vault, char **names, size_t n_names)
{
	PutVault put = PUT_VAULT__INIT;

	put.names = names;
	put.n_names = n_names;
	if (vault >= 0)
		ipc_send_fds(client->ipc, &put.base, &vault, 1);
}

struct client *client_reserve(const char *name, int slot)
{
	Reserve reserve = RESERVE__INIT;

	client_check_name(name);
	struct client *client = client_open_service(name);
	reserve.name = (char *)name;
	reserve.fixed_slot = slot >= 0;
	reserve.slot = MAX(slot, 0);
	client_call(client, &reserve.base, NULL, 0);
	return client;
}

/* It may lie under /tmp, where anybody could have made it first. */
static void make_own_folder(const char *dir)
{
	struct stat folder;

	if (mkdir(dir, 0700) == 0 && strcmp(dir, RUNDIR_SYSTEM) == 0)
		chmod(dir, 0755);
	if (stat(dir, &folder))
		die("%s: %m; set POSTERN_RUN_DIR to a folder of your own", dir);
	if (folder.st_uid != geteuid() && folder.st_uid != 0)
		die("%s belongs to another user; set POSTERN_RUN_DIR to a folder of your own", dir);
}

struct client *client_reserve_standalone(const char *name)
{
	AUTO(free) char *dir = rundir_own();
	AUTO_FD int no_floor = sealed_create("floor", reader_of_text(""));
	Adopt adopt = ADOPT__INIT;
	int ends[2];

	client_check_name(name);
	make_own_folder(dir);
	if (no_floor < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		die("cannot start the monitor: %m");
	AUTO(free) char *folder = realpath(dir, NULL);
	AUTO(free) char *path = rundir_socket(folder ? folder : dir, name);
	struct client *client = client_new(name, ends[0]);
	adopt.name = (char *)name;
	adopt.owner = geteuid();
	adopt.socket_path = path;
	adopt.standalone = true;
	client->monitor = adopt_start(&(struct adoption){ .own_dir = BINDIR,
							  .adopt = &adopt,
							  .connection = ends[1],
							  .floor = no_floor,
							  .ca_key = -1,
							  .console = STDERR_FILENO },
				      &client->leash);
	close(ends[1]);
	if (client->monitor == -EADDRINUSE)
		die("a sandbox is already named %s; choose another with --name", name);
	if (client->monitor < 0)
		die("cannot start the monitor on %s: %s", path, strerror(-client->monitor));
	/* A standalone monitor has nothing of its own to tell, so it starts while we go on. */
	static const Reservation nothing = RESERVATION__INIT;
	client->reservation = &nothing;
	return client;
}

const Description *client_describe(struct client *client)
{
	Describe describe = DESCRIBE__INIT;

	client_call(client, &describe.base, NULL, 0);
	if (!client->description || !client->description->generation)
		die("%s: the sandbox is still being made", client->name);
	return client->description;
}

struct reader client_map(const struct client *client, int which)
{
	struct reader content;
	int err = sealed_map(client->fds[which], POLICY_PACKED_MAX, &content);

	if (err)
		die("%s: cannot read its policy: %s", client->name, strerror(-err));
	return content;
}

const Policy *client_policy(struct client *client)
{
	struct reader packed = client_map(client, DESCRIBED_POLICY);
	const Policy *policy = arena_unpack(&client->arena, &policy__descriptor, packed, SIZE_MAX);

	sealed_unmap(&packed);
	if (!policy || !policy->dns || !policy->tls)
		die("%s: cannot read its policy", client->name);
	return policy;
}

const char *client_try_query(struct client *client, Query__Kind kind,
			     void (*take_row)(json_t *row, void *arg), void *arg)
{
	Query query = QUERY__INIT;

	query.kind = kind;
	client->on_row = take_row;
	client->row_arg = arg;
	return client_try(client, &query.base, NULL, 0);
}

void client_query(const char *name, Query__Kind kind, void (*take_row)(json_t *row, void *arg),
		  void *arg)
{
	AUTO(client_free) struct client *client = client_open(name);
	const char *error = client_try_query(client, kind, take_row, arg);

	if (error)
		die("%s: %s", name, error);
}
