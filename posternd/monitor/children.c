#include "posternd/monitor/children.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/buf.h"
#include "common/jail/jail.h"
#include "common/process.h"
#include "common/timer.h"
#include "posternd/monitor/attachment.h"
#include "posternd/monitor/changes.h"
#include "posternd/monitor/host.h"
#include "posternd/monitor/ports.h"
#include "posternd/monitor/vaults.h"

#define FIRST_CHILD ROLE__POLICYD
#define LAST_CHILD ROLE__SECRETD
/* The wait before a start doubles while a daemon keeps dying young. */
#define BACK_OFF_FIRST_MS 10
#define BACK_OFF_MAX_MS 500
#define YOUNG_MS 2000
/* What a daemon that has lost its channels gets to reset the guest's flows and exit. */
#define GRACE_MS 200
#define STOP_MS 4000
#define DRAIN_MS 60000
#define LAST_WORDS_MAX 4000
#define BACKLOG_MAX (4 << 20)

struct child {
	struct monitor *monitor;
	Role role;
	int executable;
	pid_t pid; /* 0 once it is reaped */
	struct ipc *channel;
	int last_words;	   /* its standard error */
	int next_channel;  /* to policyd, for the start that is due */
	struct event *due; /* kills it if it lives, and otherwise starts it */
	bool dismissed;
	unsigned starts;
	int64_t started, back_off;
};

struct children {
	struct child of[LAST_CHILD + 1];
	struct event *sigchld;
	bool stopping;
	char *obituary; /* policyd's, for its successor to record */
};

struct ipc *child_channel(const struct monitor *monitor, Role role)
{
	return monitor->children->of[role].channel;
}

DaemonState child_state(const struct monitor *monitor, Role role)
{
	DaemonState state = DAEMON_STATE__INIT;

	state.role = role;
	state.pid = monitor->children->of[role].pid;
	state.starts = monitor->children->of[role].starts;
	return state;
}

void child_configure(const struct monitor *monitor, Role role, int policy, uint64_t generation)
{
	struct ipc *channel = child_channel(monitor, role);
	Configure configure = CONFIGURE__INIT;
	uint32_t prefix;

	if (!channel)
		return;
	if (role == ROLE__SECRETD)
		vaults_send(monitor->vaults, channel);
	random_bytes(&prefix, sizeof(prefix));
	configure.generation = generation;
	configure.sandbox = monitor->sandbox;
	configure.first_record = (uint64_t)prefix << 32 | 1;
	AUTO_FD int roots = role == ROLE__POLICYD ? -1 : host_open_roots();
	ipc_send_fds(channel, &configure.base, (int[]){ policy, monitor->fds[KEPT_FLOOR], roots },
		     roots < 0 ? 2 : 3);
}

static void brief_policyd(struct monitor *monitor, struct ipc *channel)
{
	AUTO(free) char *obituary = MOVE(monitor->children->obituary);
	AuditFile audit = AUDIT_FILE__INIT;

	host_send_syslog(monitor, channel);
	if (monitor->generation) {
		if (monitor->fds[KEPT_AUDIT_FILE] >= 0)
			ipc_send_fds(channel, &audit.base, &monitor->fds[KEPT_AUDIT_FILE], 1);
		ports_send(monitor->ports, channel);
		child_configure(monitor, ROLE__POLICYD, monitor->fds[KEPT_POLICY],
				monitor->generation);
	}
	host_send_resolvers(channel);
	if (obituary)
		monitor_note_process(monitor, obituary);
	changes_advance(monitor);
}

static void brief(const struct child *child)
{
	struct monitor *monitor = child->monitor;
	CaKey key = CA_KEY__INIT;

	if (child->role == ROLE__POLICYD)
		brief_policyd(monitor, child->channel);
	if (child->role == ROLE__NETD)
		attachment_send(monitor, monitor->phase != PHASE_STARTING);
	if (child->role == ROLE__SECRETD)
		ipc_send_fds(child->channel, &key.base, &monitor->fds[KEPT_CA_KEY], 1);
	if (child->role == ROLE__TLSD || child->role == ROLE__SECRETD)
		child_configure(monitor, child->role, monitor->fds[KEPT_POLICY],
				monitor->generation);
}

static void dismiss(struct child *child)
{
	ipc_free(MOVE(child->channel));
	fd_close(&child->next_channel);
	if (child->pid && !child->dismissed)
		timer_arm(child->due, GRACE_MS);
	child->dismissed = true;
}

static void report(const struct child *child, const char *text)
{
	struct monitor *monitor = child->monitor;

	if (monitor->phase == PHASE_STARTING) {
		changes_fail(monitor, text);
		monitor_end(monitor, false);
		return;
	}
	say("%s", text);
	if (child->role != ROLE__POLICYD)
		monitor_note_process(monitor, text);
	else if (!monitor->children->obituary)
		monitor->children->obituary = xstrdup(text);
}

static void lose(struct child *child, const char *why)
{
	AUTO(free) char *text = xasprintf("lost %s: %s", role_name(child->role), why);
	bool just_left = strcmp(why, IPC_CLOSED) == 0;

	dismiss(child);
	if (!just_left)
		report(child, text);
}

static void on_policyd_lost(void *arg, const char *why)
{
	lose(&((struct monitor *)arg)->children->of[ROLE__POLICYD], why);
}

static void on_other_lost(void *arg, const char *why)
{
	lose(arg, why);
}

/* Only policyd has routes: whatever another daemon sends closes its channel. */
static void open_channel(struct child *child, int fd)
{
	struct monitor *monitor = child->monitor;

	if (child->role == ROLE__POLICYD)
		child->channel = ipc_new(monitor->base, fd, child->role, monitor_routes,
					 on_policyd_lost, monitor);
	else
		child->channel = ipc_new(monitor->base, fd, child->role, monitor_routes,
					 on_other_lost, child);
	ipc_set_backlog_limit(child->channel, BACKLOG_MAX);
}

static int spawn(struct child *child)
{
	int channel[2], errors[2];

	if (child->executable < 0)
		return child->executable;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, channel))
		return -errno;
	AUTO_FD int ours = channel[0];
	AUTO_FD int theirs = channel[1];
	if (pipe2(errors, O_NONBLOCK | O_CLOEXEC))
		return -errno;
	AUTO_FD int reading = errors[0];
	AUTO_FD int writing = errors[1];

	bool policyd = child->role == ROLE__POLICYD;
	pid_t pid =
		jail_spawn(child->executable, role_name(child->role), policyd,
			   (int[]){ -1, -1, writing, theirs, child->next_channel }, 5 - policyd);
	if (pid < 0)
		return pid;
	child->pid = pid;
	child->dismissed = false;
	child->last_words = fd_move(&reading);
	fd_close(&child->next_channel);
	open_channel(child, fd_move(&ours));
	return 0;
}

static bool is_wanted(const struct child *child)
{
	return !child->monitor->children->stopping &&
	       (child->role == ROLE__POLICYD || child->next_channel >= 0);
}

static void start(struct child *child)
{
	child->started = now_ms();
	child->starts++;
	int err = spawn(child);
	if (!err) {
		brief(child);
		return;
	}
	AUTO(free)
	char *text = xasprintf("cannot start %s: %s%s", role_name(child->role), strerror(-err),
			       err == -EPERM || err == -ENOSPC
				       ? "; this host restricts user namespaces, see policyctl(8)"
				       : "");
	timer_arm(child->due, BACK_OFF_MAX_MS);
	report(child, text);
}

static void start_when_due(struct child *child)
{
	int64_t wait = child->starts ? child->started + child->back_off - now_ms() : 0;

	if (child->pid || !is_wanted(child))
		return;
	if (wait > 0)
		timer_arm(child->due, wait);
	else
		start(child);
}

static void on_due(UNUSED int fd, UNUSED short what, void *arg)
{
	struct child *child = arg;

	if (child->pid)
		kill(child->pid, SIGKILL);
	else
		start_when_due(child);
}

void child_kill(struct monitor *monitor, Role role)
{
	pid_t pid = monitor->children->of[role].pid;

	if (pid)
		kill(pid, SIGKILL);
}

/* A daemon may have been taken over, so its last words are quoted. */
static void report_death(const struct child *child, int status)
{
	AUTO_BUF struct buf text = { 0 };
	char words[LAST_WORDS_MAX];
	ssize_t len = read(child->last_words, words, sizeof(words));

	if (WIFSIGNALED(status))
		buf_printf(&text, "%s was killed by SIG%s%s", role_name(child->role),
			   sigabbrev_np(WTERMSIG(status)),
			   WTERMSIG(status) == SIGSYS ? ", for a forbidden system call" : "");
	else
		buf_printf(&text, "%s exited with status %d", role_name(child->role),
			   WEXITSTATUS(status));
	if (len > 0) {
		buf_add_text(&text, ": ");
		buf_add_json(&text, reader_of(words, len - (words[len - 1] == '\n')));
	}
	report(child, buf_text(&text));
}

static void check_stopped(struct monitor *monitor)
{
	for (Role role = FIRST_CHILD; role <= LAST_CHILD; role++)
		if (monitor->children->of[role].pid)
			return;
	if (monitor->children->stopping)
		monitor_on_stopped(monitor);
}

static void bury(struct child *child, int status)
{
	struct monitor *monitor = child->monitor;
	bool young = now_ms() - child->started < YOUNG_MS;

	child->pid = 0;
	child->back_off =
		young ? MIN(MAX(2 * child->back_off, BACK_OFF_FIRST_MS), BACK_OFF_MAX_MS) : 0;
	event_del(child->due);
	ipc_free(MOVE(child->channel));
	if (status && !(monitor->children->stopping && WTERMSIG(status) == SIGKILL))
		report_death(child, status);
	fd_close(&child->last_words);
	if (child->role == ROLE__POLICYD) {
		for (Role role = FIRST_CHILD + 1; role <= LAST_CHILD; role++)
			dismiss(&monitor->children->of[role]);
		changes_on_policyd_death(monitor);
	}
	start_when_due(child);
}

static void on_sigchld(UNUSED int signal, UNUSED short what, void *arg)
{
	struct monitor *monitor = arg;
	int status;

	for (Role role = FIRST_CHILD; role <= LAST_CHILD; role++) {
		struct child *child = &monitor->children->of[role];

		if (child->pid && waitpid(child->pid, &status, WNOHANG) > 0)
			bury(child, status);
	}
	check_stopped(monitor);
}

static struct child *named_by_policyd(const struct monitor *monitor, Role role)
{
	if (role <= FIRST_CHILD || role > LAST_CHILD ||
	    (role != ROLE__NETD && !monitor->generation))
		return NULL;
	return &monitor->children->of[role];
}

int child_on_start(struct ipc_message *message)
{
	struct child *child =
		named_by_policyd(message->arg, ((const StartDaemon *)message->body)->role);

	if (!child || message->fds[0] < 0)
		return -EBADMSG;
	dismiss(child);
	child->next_channel = fd_move(&message->fds[0]);
	start_when_due(child);
	return 0;
}

int child_on_stop(struct ipc_message *message)
{
	struct child *child =
		named_by_policyd(message->arg, ((const StopDaemon *)message->body)->role);

	if (!child)
		return -EBADMSG;
	dismiss(child);
	return 0;
}

void children_start(struct monitor *monitor)
{
	start(&monitor->children->of[ROLE__POLICYD]);
}

void children_stop(struct monitor *monitor, bool drain)
{
	struct child *policyd = &monitor->children->of[ROLE__POLICYD];
	Stop stop = STOP__INIT;

	monitor->children->stopping = true;
	stop.drain = drain;
	ipc_send(policyd->channel, &stop.base);
	if (policyd->channel)
		timer_arm(policyd->due, drain ? DRAIN_MS : STOP_MS);
	event_active(monitor->children->sigchld, EV_SIGNAL, 1);
}

struct children *children_new(struct monitor *monitor)
{
	struct children *children = NEW(struct children);

	for (Role role = FIRST_CHILD; role <= LAST_CHILD; role++) {
		struct child *child = &children->of[role];

		*child = (struct child){ .monitor = monitor,
					 .role = role,
					 .executable = process_open(PKGLIBEXECDIR, role_name(role)),
					 .last_words = -1,
					 .next_channel = -1,
					 .due = must(evtimer_new(monitor->base, on_due, child)) };
	}
	children->sigchld = must(evsignal_new(monitor->base, SIGCHLD, on_sigchld, monitor));
	event_add(children->sigchld, NULL);
	return children;
}
