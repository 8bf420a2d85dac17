/*
 * The command stays in the caller's process group and session, so the terminal treats it as if it
 * ran directly. What is left is the signals sent to this process alone, and stopping when it stops.
 */
#include "policyctl/run/relay.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/util.h"
#include "policyctl/run/init.h"

#define EXIT_SIGNAL_BASE 128

struct relay {
	int channel;
	int signals;
	unsigned continues;
};

static void send_byte(int channel, uint8_t byte)
{
	send(channel, &byte, 1, MSG_NOSIGNAL);
}

static void forward_signals(struct relay *relay)
{
	struct signalfd_siginfo info;

	while (read(relay->signals, &info, sizeof(info)) == sizeof(info)) {
		if (info.ssi_signo != SIGCHLD)
			send_byte(relay->channel, info.ssi_signo);
		relay->continues += info.ssi_signo == SIGCONT;
	}
}

static void take_default_action(int number)
{
	sigset_t one;

	sigemptyset(&one);
	sigaddset(&one, number);
	signal(number, SIG_DFL);
	raise(number);
	sigprocmask(SIG_UNBLOCK, &one, NULL);
	sigprocmask(SIG_BLOCK, &one, NULL);
}

static int follow(struct relay *relay, int leash)
{
	struct pollfd watched[] = { { .fd = relay->channel, .events = POLLIN },
				    { .fd = relay->signals, .events = POLLIN },
				    { .fd = leash, .events = POLLRDHUP } };
	struct init_report report;

	while (TEMP_FAILURE_RETRY(poll(watched, COUNT(watched), -1)) > 0) {
		forward_signals(relay);
		if (!watched[0].revents && watched[2].revents)
			break;
		if (!watched[0].revents)
			continue;
		/* Signals that run-init left unread give one error, ahead of its last report. */
		ssize_t len = recv(relay->channel, &report, sizeof(report), 0);
		if (len < 0 && errno == ECONNRESET)
			continue;
		if (len != sizeof(report))
			break;
		if (!WIFSTOPPED(report.status))
			return report.status;
		if (report.continues == relay->continues)
			take_default_action(WSTOPSIG(report.status));
	}
	return -1;
}

/* A pipe's other end sees the command close it only if nobody else holds it. */
static void leave_streams_to_command(void)
{
	AUTO_FD int null = open("/dev/null", O_RDWR | O_CLOEXEC);

	dup2(null, STDIN_FILENO);
	dup2(null, STDOUT_FILENO);
}

int relay_run(int channel, int leash)
{
	AUTO_FD int terminal = open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	sigset_t all;

	sigfillset(&all);
	AUTO_FD int signals = signalfd(-1, &all, SFD_NONBLOCK | SFD_CLOEXEC);
	if (signals < 0)
		die("signalfd: %m");
	sigprocmask(SIG_BLOCK, &all, NULL);
	leave_streams_to_command();
	send_byte(channel, INIT_START);
	int status = follow(&(struct relay){ .channel = channel, .signals = signals }, leash);

	/* A shell in there cannot name our process group, and so cannot give the terminal back. */
	pid_t foreground = tcgetpgrp(terminal);
	if (foreground > 0 && kill(-foreground, 0) && errno == ESRCH)
		tcsetpgrp(terminal, getpgrp());
	return status;
}

void relay_release(void)
{
	static const int ending[] = { SIGHUP, SIGINT, SIGTERM };
	sigset_t set;

	sigemptyset(&set);
	for (size_t i = 0; i < COUNT(ending); i++)
		sigaddset(&set, ending[i]);
	while (sigtimedwait(&set, NULL, &(struct timespec){ 0 }) > 0)
		continue;
	sigprocmask(SIG_UNBLOCK, &set, NULL);
}

int relay_exit(int status)
{
	if (WIFEXITED(status))
		return WEXITSTATUS(status);
	/* The core would be ours, with the secrets in it. */
	prctl(PR_SET_DUMPABLE, 0);
	take_default_action(WTERMSIG(status));
	return EXIT_SIGNAL_BASE + WTERMSIG(status);
}
