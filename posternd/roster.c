#include "posternd/roster.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <syslog.h>
#include <unistd.h>

#include "common/adopt.h"
#include "common/rundir.h"
#include "common/table.h"
#include "common/tally.h"
#include "common/timer.h"

#define DESCRIBE_MS 2000
#define FLOOR_MS 60000

struct entry {
	struct table_node node;
	struct posternd *posternd;
	uint32_t slot;
	uid_t owner;
	char *name;
	int pidfd;
	struct event *exit;
	struct ipc *flooring; /* while a floor is on its way */
	struct event *deadline;
};

struct roster {
	struct table by_slot;
	struct tally by_user;
	uint32_t first_free; /* every slot below it is taken */
};

static uint64_t count_for_user(struct roster *roster, uid_t uid, int64_t change)
{
	return tally_add(&roster->by_user, reader_of(&uid, sizeof(uid)), change)->count;
}

static void end_flooring(struct entry *entry)
{
	ipc_free(MOVE(entry->flooring));
	event_drop(&entry->deadline);
}

static void on_exit_of_monitor(UNUSED int fd, UNUSED short what, void *arg)
{
	struct entry *entry = arg;
	struct roster *roster = entry->posternd->roster;

	count_for_user(roster, entry->owner, -1);
	roster->first_free = MIN(roster->first_free, entry->slot);
	table_remove(&roster->by_slot, &entry->node);
	end_flooring(entry);
	event_free(entry->exit);
	close(entry->pidfd);
	free(entry->name);
	free(entry);
}

static struct entry *in_slot(const struct roster *roster, uint32_t slot)
{
	return TABLE_FIND(&roster->by_slot, &slot, sizeof(slot), struct entry, node);
}

static int enrol(struct posternd *posternd, const char *name, uint32_t slot, uid_t owner, pid_t pid)
{
	int pidfd = pidfd_open(pid, 0);

	if (pidfd < 0)
		return -errno;
	struct entry *entry = NEW(struct entry);
	*entry = (struct entry){
		.posternd = posternd,
		.slot = slot,
		.owner = owner,
		.name = xstrdup(name),
		.pidfd = pidfd,
		.exit = must(event_new(posternd->base, pidfd, EV_READ, on_exit_of_monitor, entry)),
	};
	event_add(entry->exit, NULL);
	table_add(&posternd->roster->by_slot, &entry->node, &entry->slot, sizeof(entry->slot));
	count_for_user(posternd->roster, owner, 1);
	return 0;
}

/* Returns NULL, or an error for the caller to free. */
static char *choose_slot(struct roster *roster, const Reserve *reserve, uint32_t *slot)
{
	while (in_slot(roster, roster->first_free))
		roster->first_free++;
	*slot = reserve->fixed_slot ? reserve->slot : roster->first_free;
	if (*slot > SANDBOX_SLOT_MAX)
		return xasprintf("slot exceeds the maximum: got %u, max %u", *slot,
				 SANDBOX_SLOT_MAX);
	if (in_slot(roster, *slot))
		return xasprintf("slot %u is taken; leave --slot out to get a free one", *slot);
	return NULL;
}

static ProtobufCBinaryData bytes_of(char *text)
{
	return (ProtobufCBinaryData){ text ? strlen(text) : 0, (uint8_t *)text };
}

static char *start_monitor(struct posternd *posternd, Adopt *adopt, int connection)
{
	struct config *config = posternd->config;
	AUTO(free) char *path = rundir_socket(posternd->run_dir, adopt->name);
	AUTO(ipc_free) struct ipc *parent = NULL;

	adopt->socket_path = path;
	adopt->defaults = bytes_of(config->defaults);
	adopt->ca_cert = bytes_of(config->ca_cert);
	adopt->netns_dir = config->netns_dir ? config->netns_dir : "";
	adopt->syslog = &config->syslog;
	pid_t pid = adopt_start(&(struct adoption){ .own_dir = SBINDIR,
						    .adopt = adopt,
						    .connection = connection,
						    .floor = config->floor,
						    .ca_key = config->ca_key,
						    .console = STDERR_FILENO },
				&parent);
	if (pid == -EADDRINUSE)
		return xstrdup("a sandbox of that name exists already");
	int err = pid < 0 ? pid : enrol(posternd, adopt->name, adopt->slot, adopt->owner, pid);
	/* A monitor that is not on the roster would never get a new floor. */
	if (err && err != -ESRCH && pid > 0)
		kill(pid, SIGTERM);
	return err ? xasprintf("cannot start a monitor: %s", strerror(-err)) : NULL;
}

char *roster_add(struct posternd *posternd, const Reserve *reserve, uid_t uid, int connection)
{
	unsigned long long max = posternd->config->max_sandboxes_per_user;
	unsigned long long count = count_for_user(posternd->roster, uid, 0);
	Adopt adopt = ADOPT__INIT;

	if (uid != 0 && count >= max)
		return xasprintf("your sandboxes exceed max_sandboxes_per_user: got %llu, max %llu",
				 count + 1, max);
	adopt.name = reserve->name;
	adopt.owner = uid;
	char *error = choose_slot(posternd->roster, reserve, &adopt.slot);
	return error ? error : start_monitor(posternd, &adopt, connection);
}

static int connect_to(const struct posternd *posternd, const char *name)
{
	AUTO(free) char *path = rundir_socket(posternd->run_dir, name);

	return unix_connect(path, SOCK_STREAM | SOCK_NONBLOCK);
}

/* A sandbox that cannot be shown to be under the floor does not go on. */
static void fail_flooring(void *arg, const char *why)
{
	struct entry *entry = arg;

	syslog(LOG_ERR, "sandbox %s did not take the floor, and is ended: %s", entry->name, why);
	pidfd_send_signal(entry->pidfd, SIGKILL, NULL, 0);
	end_flooring(entry);
}

static void on_floor_deadline(UNUSED int fd, UNUSED short what, void *arg)
{
	fail_flooring(arg, "no answer in time");
}

static int on_floor_done(struct ipc_message *message)
{
	const Done *done = message->body;

	if (*done->error)
		fail_flooring(message->arg, done->error);
	else
		end_flooring(message->arg);
	return 0;
}

static void send_floor(struct entry *entry)
{
	static const struct ipc_route routes[] = {
		{ &done__descriptor, FROM_MONITOR, on_floor_done },
		{ 0 },
	};
	struct posternd *posternd = entry->posternd;
	SetFloor request = SET_FLOOR__INIT;
	int fd = connect_to(posternd, entry->name);

	end_flooring(entry);
	if (fd < 0) {
		/* One that is ending has removed its socket, and is left to finish. */
		if (fd != -ENOENT)
			fail_flooring(entry, strerror(-fd));
		return;
	}
	entry->flooring = ipc_new(posternd->base, fd, ROLE__MONITOR, routes, fail_flooring, entry);
	entry->deadline = must(evtimer_new(posternd->base, on_floor_deadline, entry));
	timer_arm(entry->deadline, FLOOR_MS);
	ipc_send_fds(entry->flooring, &request.base, &posternd->config->floor, 1);
}

void roster_apply_floor(struct posternd *posternd)
{
	TABLE_FOREACH(node, &posternd->roster->by_slot)
		send_floor(CONTAINER_OF(node, struct entry, node));
}

static int on_description(struct ipc_message *message)
{
	const Description *description = message->body;
	const Sandbox *sandbox = description->sandbox;
	struct posternd *posternd = message->arg;

	if (!sandbox || description->standalone || in_slot(posternd->roster, sandbox->slot))
		return 0;
	return enrol(posternd, sandbox->name, sandbox->slot, sandbox->owner, description->pid);
}

static int ignore(UNUSED struct ipc_message *message)
{
	return 0;
}

static void rediscover(UNUSED const char *dir, const char *name, void *arg)
{
	static const struct ipc_route routes[] = {
		{ &description__descriptor, FROM_MONITOR, on_description },
		{ &done__descriptor, FROM_MONITOR, ignore },
		{ 0 },
	};
	Describe request = DESCRIBE__INIT;
	int fd = connect_to(arg, name);

	if (fd < 0)
		return;
	AUTO(ipc_free) struct ipc *monitor = ipc_new(NULL, fd, ROLE__MONITOR, routes, NULL, arg);
	ipc_send(monitor, &request.base);
	if (ipc_wait(monitor, DESCRIBE_MS))
		syslog(LOG_ERR, "sandbox %s does not answer: %s", name, ipc_error(monitor));
}

struct roster *roster_new(struct posternd *posternd)
{
	posternd->roster = NEW(struct roster);
	posternd->roster->by_user.max = SIZE_MAX;
	rundir_each(posternd->run_dir, rediscover, posternd);
	return posternd->roster;
}
