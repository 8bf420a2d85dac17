/* The monitor: its start, its end, and what policyd may ask of it. */
#include <errno.h>
#include <grp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "posternd/monitor/attachment.h"
#include "posternd/monitor/children.h"
#include "posternd/monitor/control.h"
#include "posternd/monitor/host.h"
#include "posternd/monitor/owner.h"
#include "posternd/monitor/resume.h"

#define ADOPT_MS 10000
#define ADOPT_MAX (40 << 20)

void monitor_keep(struct monitor *monitor, enum kept which, int *fd)
{
	fd_close(&monitor->fds[which]);
	monitor->fds[which] = fd_move(fd);
}

static void note(const struct monitor *monitor, Happened happened, const char *what)
{
	happened.text = (ProtobufCBinaryData){ strlen(what), (uint8_t *)what };
	if (monitor->generation)
		ipc_send(child_channel(monitor, ROLE__POLICYD), &happened.base);
}

void monitor_note_admin(const struct monitor *monitor, uid_t uid, const char *what)
{
	Happened happened = HAPPENED__INIT;

	happened.admin = true;
	happened.uid = uid;
	note(monitor, happened, what);
}

void monitor_note_process(const struct monitor *monitor, const char *what)
{
	note(monitor, (Happened)HAPPENED__INIT, what);
}

void monitor_end(struct monitor *monitor, bool drain)
{
	if (monitor->phase == PHASE_ENDING)
		return;
	monitor->phase = PHASE_ENDING;
	unlink(monitor->adopt->socket_path);
	changes_fail(monitor, "the sandbox was removed");
	children_stop(monitor, drain);
}

void monitor_restart(struct monitor *monitor)
{
	monitor->phase = PHASE_RESTARTING;
	children_stop(monitor, false);
}

void monitor_on_stopped(struct monitor *monitor)
{
	if (monitor->phase == PHASE_RESTARTING)
		resume_execute(monitor);
	/* Whoever hears that it is done may use the ports and the interface again at once. */
	ports_clear(monitor->ports);
	attachment_cut(monitor);
	if (monitor->fds[KEPT_REQUESTER] >= 0)
		control_answer(ipc_new(NULL, monitor->fds[KEPT_REQUESTER], ROLE__OPERATOR,
				       monitor_routes, NULL, NULL),
			       "");
	exit(0);
}

static int on_need_resolvers(struct ipc_message *message)
{
	host_send_resolvers(message->channel);
	return 0;
}

static int on_need_syslog(struct ipc_message *message)
{
	/* Each answer holds a descriptor until it is read, and policyd asks for one at a time. */
	if (ipc_backlog(message->channel) > IPC_MESSAGE_MAX / 16)
		return -ENOBUFS;
	host_send_syslog(message->arg, message->channel);
	return 0;
}

static int on_detached(struct ipc_message *message)
{
	struct monitor *monitor = message->arg;

	if (monitor->sandbox)
		attachment_detached(monitor);
	return 0;
}

static int on_terminate(struct ipc_message *message)
{
	struct monitor *monitor = message->arg;

	if (monitor->terminated)
		return 0;
	monitor->terminated = true;
	monitor_note_process(monitor, "terminated: a secret's action cut the link");
	attachment_cut(monitor);
	child_kill(monitor, ROLE__NETD);
	owner_kill(monitor);
	return 0;
}

static int on_adopt(struct ipc_message *message)
{
	const Adopt *adopt = message->body;
	struct monitor *monitor = message->arg;
	Reservation reservation = RESERVATION__INIT;

	if (monitor->adopt || message->fds[2] < 0)
		return -EBADMSG;
	monitor->adopt = arena_clone(&monitor->memory, &adopt->base);
	monitor_keep(monitor, KEPT_CONTROL, &message->fds[1]);
	monitor_keep(monitor, KEPT_FLOOR, &message->fds[2]);
	monitor_keep(monitor, KEPT_CA_KEY, &message->fds[3]);

	struct client *founder = control_admit(monitor, fd_move(&message->fds[0]), adopt->owner);
	founder->founder = true;
	if (adopt->standalone)
		return 0;
	reservation.slot = adopt->slot;
	reservation.defaults = adopt->defaults;
	reservation.ca_cert = adopt->ca_cert;
	reservation.netns_dir = adopt->netns_dir;
	ipc_set_backlog_limit(founder->channel, ADOPT_MAX);
	ipc_send(founder->channel, &reservation.base);
	ipc_drain(founder->channel, 0);
	return 0;
}

const struct ipc_route monitor_routes[] = {
	{ &adopt__descriptor, FROM_POSTERND, on_adopt },
	{ &start_daemon__descriptor, FROM_POLICYD, child_on_start },
	{ &stop_daemon__descriptor, FROM_POLICYD, child_on_stop },
	{ &accepted__descriptor, FROM_POLICYD, changes_on_accepted },
	{ &settled__descriptor, FROM_POLICYD, changes_on_settled },
	{ &need_resolvers__descriptor, FROM_POLICYD, on_need_resolvers },
	{ &need_syslog__descriptor, FROM_POLICYD, on_need_syslog },
	{ &detached__descriptor, FROM_POLICYD, on_detached },
	{ &terminate__descriptor, FROM_POLICYD, on_terminate },
	{ 0 },
};

static void await_adoption(struct monitor *monitor)
{
	int fd = dup(MONITOR_PARENT_FD);
	AUTO(ipc_free)
	struct ipc *parent = ipc_new(NULL, fd, ROLE__POSTERND, monitor_routes, NULL, monitor);

	ipc_set_limit(parent, ADOPT_MAX);
	if (fd < 0 || ipc_wait(parent, ADOPT_MS))
		die("only posternd and policyctl start this program; see policyctl(8)");
	monitor->fds[KEPT_PARENT] = MONITOR_PARENT_FD;
	if (!monitor->adopt->standalone)
		fd_close(&monitor->fds[KEPT_PARENT]);
}

static void resume(struct monitor *monitor, const char *fd)
{
	struct change *change = change_new();

	resume_load(monitor, fd);
	free(attachment_open(monitor));
	owner_watch(monitor);
	change->kind = CHANGE_RESUME;
	if (monitor->fds[KEPT_REQUESTER] >= 0)
		change->requester = control_admit(monitor, fd_move(&monitor->fds[KEPT_REQUESTER]),
						  monitor->adopt->owner)
					    ->channel;
	changes_submit(monitor, change);
}

static void on_parent_gone(UNUSED int fd, UNUSED short what, void *arg)
{
	monitor_end(arg, true);
}

static void on_sigterm(UNUSED int signal, UNUSED short what, void *arg)
{
	monitor_note_process(arg, "the monitor was told to end");
	monitor_end(arg, false);
}

/* Not dumpable, so that its user's other processes cannot open the vaults through /proc. */
static void prepare_process(void)
{
	struct rlimit files;

	prctl(PR_SET_NAME, "postern-monitor");
	signal(SIGPIPE, SIG_IGN);
	signal(SIGHUP, SIG_IGN);
	setsid();
	if (prctl(PR_SET_DUMPABLE, 0) || chdir("/") || getrlimit(RLIMIT_NOFILE, &files))
		die("cannot start: %m");
	files.rlim_cur = files.rlim_max;
	if (setrlimit(RLIMIT_NOFILE, &files))
		die("cannot start: %m");
}

/* After adoption, so that a failure leaves no socket to be listed as a dead sandbox. */
static void drop_groups(const struct monitor *monitor)
{
	if (geteuid() != 0 || setgroups(0, NULL) == 0)
		return;
	say("cannot give up root's groups: %m; in a user namespace with a single user, map it to "
	    "an ordinary one, as unshare --map-current-user does");
	unlink(monitor->adopt->socket_path);
	exit(1);
}

int main(int argc, char **argv)
{
	static struct monitor monitor;
	static struct vaults vaults;
	static struct ports ports;

	prepare_process();
	memset(monitor.fds, -1, sizeof(monitor.fds));
	monitor.base = must(event_base_new());
	monitor.vaults = &vaults;
	monitor.ports = &ports;
	monitor.attachment = attachment_new();
	monitor.changes = changes_new(&monitor);
	monitor.children = children_new(&monitor);
	monitor.control = control_new();
	event_add(must(evsignal_new(monitor.base, SIGTERM, on_sigterm, &monitor)), NULL);

	if (argc > 1)
		resume(&monitor, argv[1]);
	else
		await_adoption(&monitor);
	drop_groups(&monitor);
	if (monitor.fds[KEPT_PARENT] >= 0)
		event_base_once(monitor.base, monitor.fds[KEPT_PARENT], EV_READ, on_parent_gone,
				&monitor, NULL);
	control_listen(&monitor);
	children_start(&monitor);
	return event_base_dispatch(monitor.base) != 0;
}
