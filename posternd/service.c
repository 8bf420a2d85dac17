/* Distrusts callers: one that stalls or sends garbage loses its own connection, and no more. */
#include "posternd/service.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/ipc/answer.h"
#include "common/rundir.h"
#include "common/tally.h"
#include "common/timer.h"
#include "posternd/roster.h"

#define CALLERS_PER_USER 128
#define CALLER_MS 10000
#define REQUEST_MAX 1024
#define REST_MS 100

struct service {
	char *path;
	struct event *listener, *rest;
	struct tally callers; /* by uid */
};

struct caller {
	struct posternd *posternd;
	uid_t uid;
	struct ipc *channel;
	struct event *deadline;
};

static uint64_t count_callers(const struct posternd *posternd, uid_t uid, int64_t change)
{
	return tally_add(&posternd->service->callers, reader_of(&uid, sizeof(uid)), change)->count;
}

static void caller_free(struct caller *caller)
{
	count_callers(caller->posternd, caller->uid, -1);
	ipc_free(caller->channel);
	event_free(caller->deadline);
	free(caller);
}

static void on_close(void *arg, UNUSED const char *why)
{
	caller_free(arg);
}

static void on_deadline(UNUSED int fd, UNUSED short what, void *arg)
{
	caller_free(arg);
}

static int on_reserve(struct ipc_message *message)
{
	const Reserve *reserve = message->body;
	struct caller *caller = message->arg;

	if (!sandbox_name_valid(reserve->name))
		return -EBADMSG;
	AUTO(free)
	char *error = roster_add(caller->posternd, reserve, caller->uid, ipc_fd(caller->channel));
	if (error)
		control_answer(caller->channel, error);
	caller_free(caller);
	return 0;
}

/* The folder is ours, so only we can clear a dead monitor's socket for its owner. */
static int on_remove(struct ipc_message *message)
{
	const Remove *request = message->body;
	struct caller *caller = message->arg;
	struct stat file;

	if (!sandbox_name_valid(request->name))
		return -EBADMSG;
	AUTO(free) char *path = rundir_socket(caller->posternd->run_dir, request->name);
	bool theirs = lstat(path, &file) == 0 && (caller->uid == 0 || caller->uid == file.st_uid);
	control_answer(caller->channel,
		       theirs && unix_clear(path) ? "" : "no dead sandbox of yours has that name");
	caller_free(caller);
	return 0;
}

static void on_rested(UNUSED int fd, UNUSED short what, void *arg)
{
	event_add(((const struct service *)arg)->listener, NULL);
}

static void on_connection(int listener, UNUSED short what, void *arg)
{
	static const struct ipc_route routes[] = {
		{ &reserve__descriptor, FROM_OPERATOR, on_reserve },
		{ &remove__descriptor, FROM_OPERATOR, on_remove },
		{ 0 },
	};
	struct posternd *posternd = arg;
	uid_t uid;
	AUTO_FD int fd = unix_accept(listener, &uid);

	if (fd == -EMFILE || fd == -ENFILE) {
		event_del(posternd->service->listener);
		timer_arm(posternd->service->rest, REST_MS);
	}
	if (fd < 0 || (uid != 0 && count_callers(posternd, uid, 0) >= CALLERS_PER_USER))
		return;
	struct caller *caller = NEW(struct caller);
	*caller = (struct caller){
		.posternd = posternd,
		.uid = uid,
		.channel = ipc_new(posternd->base, fd_move(&fd), ROLE__OPERATOR, routes, on_close,
				   caller),
		.deadline = must(evtimer_new(posternd->base, on_deadline, caller)),
	};
	ipc_set_limit(caller->channel, REQUEST_MAX);
	timer_arm(caller->deadline, CALLER_MS);
	count_callers(posternd, uid, 1);
}

int service_set_group(const struct posternd *posternd)
{
	const char *path = posternd->service->path;
	gid_t group = posternd->config->socket_group;

	if (lchown(path, -1, group) || chmod(path, group == CONFIG_NO_GROUP ? 0600 : 0660))
		return -errno;
	return 0;
}

void service_unlink(const struct posternd *posternd)
{
	unlink(posternd->service->path);
}

struct service *service_new(struct posternd *posternd)
{
	struct service *service = NEW(struct service);

	service->path = xasprintf("%s/%s", posternd->run_dir, RUNDIR_SERVICE);
	mode_t mask = umask(0177);
	int fd = unix_bind(service->path, SOCK_STREAM | SOCK_NONBLOCK);
	umask(mask);
	if (fd == -EADDRINUSE)
		die("another posternd is running on %s", service->path);
	if (fd < 0)
		die("%s: %s", service->path, strerror(-fd));
	service->callers.max = SIZE_MAX;
	service->rest = must(evtimer_new(posternd->base, on_rested, service));
	service->listener =
		must(event_new(posternd->base, fd, EV_READ | EV_PERSIST, on_connection, posternd));
	event_add(service->listener, NULL);
	return service;
}
