/*
 * run-init: starts the command, passes signals to it and reaps orphans. It is a program of its own
 * so that nothing of policyctl's memory, which holds secrets, is in the command's namespace.
 */
#include "policyctl/run/init.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include "common/util.h"

/* As a shell has them. */
#define EXIT_CANNOT_EXECUTE 126
#define EXIT_NOT_FOUND 127

static const struct timespec no_wait;

static int receive_byte(void)
{
	uint8_t byte;

	if (recv(INIT_CHANNEL_FD, &byte, 1, 0) != 1)
		exit(1);
	return byte;
}

static bool is_interactive_shell(char **argv)
{
	static const char *const shells[] = { "sh", "ash", "dash", "ksh", "mksh", "zsh" };
	bool shell = false;

	for (size_t i = 0; i < COUNT(shells); i++)
		shell |= strcmp(basename(*argv), shells[i]) == 0;
	while (shell && *++argv)
		shell = **argv == '-' && !strchr(*argv, 'c');
	return shell && isatty(STDIN_FILENO) && isatty(STDERR_FILENO);
}

/*
 * The caller's process group has no number in this namespace, and these shells fail when they try
 * to hand the terminal back to it. They would leave that group anyway.
 */
static void take_terminal(const sigset_t *inherited)
{
	sigset_t all;

	/* In the background, this stops us until the job is in the foreground. */
	sigprocmask(SIG_SETMASK, inherited, &all);
	bool foreground = tcdrain(STDIN_FILENO) == 0;
	sigprocmask(SIG_SETMASK, &all, NULL);
	if (foreground && setpgid(0, 0) == 0)
		tcsetpgrp(STDIN_FILENO, getpid());
}

/* The command gets the mask and the dispositions that policyctl's caller set. */
static pid_t start_command(char **argv)
{
	sighandler_t on_child = signal(SIGCHLD, SIG_DFL);
	sigset_t inherited;
	sigset_t all;

	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &inherited);
	pid_t command = fork();
	if (command < 0)
		die("cannot start %s: %m", argv[0]);
	if (command)
		return command;
	if (is_interactive_shell(argv))
		take_terminal(&inherited);
	signal(SIGCHLD, on_child);
	sigprocmask(SIG_SETMASK, &inherited, NULL);
	execvp(argv[0], argv);
	int status = errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
	say("%s: %m", argv[0]);
	_exit(status);
}

static bool take_pending(int number)
{
	sigset_t one;

	sigemptyset(&one);
	sigaddset(&one, number);
	return sigtimedwait(&one, NULL, &no_wait) == number;
}

/*
 * A signal to the whole process group, such as the terminal's, has reached the command already.
 * It is known by being pending here too, where every signal is blocked.
 */
static void pass_signal(pid_t command, int number)
{
	if (!take_pending(number) || getpgid(command) != getpgrp())
		kill(command, number);
}

static void reap(pid_t command, struct init_report *report)
{
	pid_t child;

	take_pending(SIGCHLD);
	while ((child = waitpid(-1, &report->status, WNOHANG | WUNTRACED)) > 0) {
		if (child != command)
			continue;
		send(INIT_CHANNEL_FD, report, sizeof(*report), MSG_NOSIGNAL);
		if (!WIFSTOPPED(report->status))
			exit(0);
	}
}

static _Noreturn void supervise(pid_t command)
{
	struct init_report report = { 0 };
	sigset_t children;

	sigemptyset(&children);
	sigaddset(&children, SIGCHLD);
	struct pollfd watched[] = { { .fd = INIT_CHANNEL_FD, .events = POLLIN },
				    { .fd = signalfd(-1, &children, 0), .events = POLLIN } };
	for (;;) {
		if (watched[1].fd < 0 || TEMP_FAILURE_RETRY(poll(watched, COUNT(watched), -1)) < 0)
			exit(1);
		if (watched[0].revents) {
			int number = receive_byte();

			pass_signal(command, number);
			report.continues += number == SIGCONT;
		}
		reap(command, &report);
	}
}

int main(int argc, char **argv)
{
	if (argc < 2 || getpid() != 1)
		die("this program is part of policyctl run");
	program_invocation_short_name = "policyctl";
	if (prctl(PR_SET_DUMPABLE, 0) || fcntl(INIT_CHANNEL_FD, F_SETFD, FD_CLOEXEC))
		die("cannot prepare the command's namespace: %m");
	if (receive_byte() != INIT_START)
		return 1;
	pid_t command = start_command(argv + 1);
	/* A pipe's other end sees the command close it only if nobody else holds it. */
	close_range(0, INIT_CHANNEL_FD - 1, 0);
	supervise(command);
}
