/*
 * The daemons' own jails, around a program that makes whatever system call a test asks for.
 *
 *	jailed filter DAEMON ARCH	prints the filter, as libseccomp describes it
 *	jailed try FD FD		reads lines "DAEMON CALL ARGUMENT..."; says how each ends
 *
 * An argument is a number, or @ and the hexadecimal bytes that it points to. Each call is made by
 * a new process, which has the two FDs as 3 and 4.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/jail/jail.h"
#include "common/util.h"

#define CALL_ARGUMENTS 6
#define POINTED_MAX 256

extern const struct jail_rule dnsd_jail[], netd_jail[], policyd_jail[], secretd_jail[], tlsd_jail[];

static const struct jail_rule *rules_of(const char *daemon)
{
	static const struct {
		const char *name;
		const struct jail_rule *rules;
	} jails[] = {
		{ "dnsd", dnsd_jail },	     { "netd", netd_jail }, { "policyd", policyd_jail },
		{ "secretd", secretd_jail }, { "tlsd", tlsd_jail },
	};

	for (size_t i = 0; i < COUNT(jails); i++)
		if (strcmp(jails[i].name, daemon) == 0)
			return jails[i].rules;
	die("no daemon is called %s", daemon);
}

static int print_filter(const char *daemon, const char *arch_name)
{
	scmp_filter_ctx filter = must(seccomp_init(SCMP_ACT_KILL_PROCESS));
	uint32_t arch = seccomp_arch_resolve_name(arch_name);
	AUTO_FD int sink = open("/dev/null", O_WRONLY | O_CLOEXEC);

	if (!arch || seccomp_arch_remove(filter, SCMP_ARCH_NATIVE) ||
	    seccomp_arch_add(filter, arch))
		die("no architecture is called %s", arch_name);
	jail_compile(filter, rules_of(daemon));
	return seccomp_export_bpf(filter, sink) || seccomp_export_pfc(filter, STDOUT_FILENO);
}

static long argument_of(const char *word, uint8_t *space)
{
	if (*word != '@')
		return (long)strtoull(word, NULL, 0);
	for (size_t i = 0; i < MIN(strlen(word) / 2, POINTED_MAX - 1); i++)
		space[i] = strtoul((char[]){ word[1 + 2 * i], word[2 + 2 * i], 0 }, NULL, 16);
	return (long)space;
}

static int make_call(char *line)
{
	static uint8_t pointed[CALL_ARGUMENTS][POINTED_MAX];
	const struct jail_rule *rules = rules_of(strsep(&line, " "));
	const char *call = must(strsep(&line, " "));
	long number = *call == '0' ? argument_of(call, NULL) : seccomp_syscall_resolve_name(call);
	long a[CALL_ARGUMENTS] = { 0 };
	char text[64];

	if (number < 0)
		die("no system call is called %s", call);
	for (size_t i = 0; line && i < COUNT(a); i++)
		a[i] = argument_of(strsep(&line, " "), pointed[i]);
	jail_enter(rules);
	/* This shows that what killed the process came after the jail. */
	if (write(STDOUT_FILENO, "jailed, ", strlen("jailed, ")) < 0)
		return 1;
	long result = syscall(number, a[0], a[1], a[2], a[3], a[4], a[5]);
	int len =
		snprintf(text, sizeof(text), "%s\n", result < 0 ? strerrorname_np(errno) : "done");

	_exit(write(STDOUT_FILENO, text, len) != len);
}

static int try_each(int first, int second)
{
	AUTO_FD int self = open("/proc/self/exe", O_PATH | O_CLOEXEC);
	const int fds[] = { -1, STDOUT_FILENO, STDERR_FILENO, first, second };
	char line[4096];
	int status;

	while (fgets(line, sizeof(line), stdin)) {
		line[strcspn(line, "\n")] = 0;
		pid_t pid =
			jail_spawn(self, line, strncmp(line, "policyd ", strlen("policyd ")) == 0,
				   fds, COUNT(fds));

		if (pid < 0 || waitpid(pid, &status, 0) < 0 || WEXITSTATUS(status))
			die("cannot try %s", line);
		if (WIFSIGNALED(status))
			dprintf(STDOUT_FILENO, "SIG%s\n", sigabbrev_np(WTERMSIG(status)));
	}
	return 0;
}

int main(int argc, char **argv)
{
	if (argc == 1 && getpid() == 1)
		return make_call(argv[0]);
	if (argc == 4 && strcmp(argv[1], "filter") == 0)
		return print_filter(argv[2], argv[3]);
	if (argc == 4 && strcmp(argv[1], "try") == 0)
		return try_each(strtol(argv[2], NULL, 10), strtol(argv[3], NULL, 10));
	die("usage: jailed filter DAEMON ARCH | jailed try FD FD");
}
