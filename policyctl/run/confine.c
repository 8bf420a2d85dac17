/*
 * A child in new namespaces builds the view, gives up every means of changing it, and becomes
 * run-init. Distrusts the command, which has the caller's uid, and that may be root's.
 */
#include "policyctl/run/confine.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/process.h"
#include "policyctl/run/environment.h"
#include "policyctl/run/init.h"
#include "policyctl/run/mounts.h"

#define NAMESPACES (CLONE_NEWUSER | CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWPID)
#define ID_MAP_MAX 16384

/* What root needs to use files and to change user, and ping to run. None reaches a namespace. */
#define KEPT_CAPABILITIES                                                                          \
	(1ULL << CAP_CHOWN | 1ULL << CAP_DAC_OVERRIDE | 1ULL << CAP_FOWNER | 1ULL << CAP_FSETID |  \
	 1ULL << CAP_KILL | 1ULL << CAP_SETGID | 1ULL << CAP_SETUID | 1ULL << CAP_SETPCAP |        \
	 1ULL << CAP_SETFCAP | 1ULL << CAP_NET_BIND_SERVICE | 1ULL << CAP_NET_RAW |                \
	 1ULL << CAP_SYS_CHROOT)

static void write_setting(const char *path, const char *text)
{
	AUTO_FD int fd = open(path, O_WRONLY | O_CLOEXEC);

	if (fd < 0 || write(fd, text, strlen(text)) < 0)
		die("cannot write %s: %m; if AppArmor restricts user namespaces here, "
		    "load Postern's profile",
		    path);
}

static void write_process_file(pid_t pid, const char *file, const char *text)
{
	AUTO(free) char *path = xasprintf("/proc/%d/%s", pid, file);

	write_setting(path, text);
}

/* Root keeps every id that exists where it runs, so that all files stay usable. */
static void add_all_ids(struct buf *map, const char *file)
{
	AUTO(free) char *path = xasprintf("/proc/self/%s", file);
	AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);
	AUTO_BUF struct buf own = { 0 };

	if (fd < 0 || buf_read_all(&own, fd, ID_MAP_MAX))
		die("cannot read %s", path);
	for (char *at = (char *)buf_text(&own); *at; at += strspn(at, "\n")) {
		unsigned long first = strtoul(at, &at, 10);

		strtoul(at, &at, 10);
		buf_printf(map, "%lu %lu %lu\n", first, first, strtoul(at, &at, 10));
	}
}

static void map_ids(pid_t pid, const char *file, unsigned own)
{
	AUTO_BUF struct buf map = { 0 };

	if (geteuid() == 0)
		add_all_ids(&map, file);
	else
		buf_printf(&map, "%u %u 1\n", own, own);
	write_process_file(pid, file, buf_text(&map));
}

static void allow_ping(void)
{
	AUTO(free) char *group = xasprintf("%u %u", getegid(), getegid());

	write_setting("/proc/sys/net/ipv4/ping_group_range", group);
}

/*
 * In a mount namespace of its own, the command could shed our mounts and rename what they pin.
 * Root may write the kernel's settings by ownership alone, and through some, run a program outside.
 */
static void lock_settings(void)
{
	AUTO_FD int limit = open("/proc/sys/user/max_mnt_namespaces", O_WRONLY | O_CLOEXEC);

	if (geteuid() == 0) {
		mounts_read_only("/proc/sys");
		mounts_read_only("/proc/sysrq-trigger");
	}
	if (limit < 0 || write(limit, "0", 1) != 1)
		die("cannot limit the command's mount namespaces: %m");
}

static int add_compatible_architectures(scmp_filter_ctx filter)
{
	switch (seccomp_arch_native()) {
	case SCMP_ARCH_X86_64:
		return seccomp_arch_add(filter, SCMP_ARCH_X86)
			       ?: seccomp_arch_add(filter, SCMP_ARCH_X32);
	case SCMP_ARCH_AARCH64:
		return seccomp_arch_add(filter, SCMP_ARCH_ARM);
	default:
		return 0;
	}
}

/* The kernel reads only the low half of these arguments. */
static int refuse(scmp_filter_ctx filter, int call, unsigned argument, uint32_t value)
{
	return seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), call, 1,
				SCMP_CMP(argument, SCMP_CMP_MASKED_EQ, UINT32_MAX, value));
}

/*
 * No typing into the caller's terminal, and no vsock, which knows no namespaces. That rule comes
 * before the 32-bit architectures, where socketcall hides the family.
 */
static void install_filter(void)
{
	scmp_filter_ctx filter = must(seccomp_init(SCMP_ACT_ALLOW));

	if (seccomp_attr_set(filter, SCMP_FLTATR_CTL_NNP, 0) ||
	    seccomp_attr_set(filter, SCMP_FLTATR_CTL_SSB, 1) ||
	    refuse(filter, SCMP_SYS(socket), 0, AF_VSOCK) || add_compatible_architectures(filter) ||
	    refuse(filter, SCMP_SYS(ioctl), 1, TIOCSTI) ||
	    refuse(filter, SCMP_SYS(ioctl), 1, TIOCLINUX) || seccomp_load(filter))
		die("cannot install the command's system call filter");
	seccomp_release(filter);
}

/* From the bounding set, so that neither root nor a program's file capabilities regain them. */
static void drop_capabilities(void)
{
	for (int cap = 0; prctl(PR_CAPBSET_READ, cap) >= 0; cap++)
		if (!(KEPT_CAPABILITIES >> cap & 1) && prctl(PR_CAPBSET_DROP, cap))
			die("cannot drop a capability: %m");
}

static _Noreturn void become_init(int program, int channel, char **command)
{
	size_t count = 0;

	while (command[count])
		count++;
	char **argv = xcalloc(count + 2, sizeof(*argv));
	argv[0] = INIT_PROGRAM;
	memcpy(argv + 1, command, count * sizeof(*argv));
	program = fcntl(program, F_DUPFD_CLOEXEC, INIT_CHANNEL_FD + 1);
	if (dup2(channel, INIT_CHANNEL_FD) >= 0 && fcntl(INIT_CHANNEL_FD, F_SETFD, 0) == 0 &&
	    close_range(INIT_CHANNEL_FD + 1, ~0U, CLOSE_RANGE_CLOEXEC) == 0)
		fexecve(program, argv, environ);
	die("cannot execute " INIT_PROGRAM ": %m");
}

/* The exit handlers that it inherited are the parent's business. */
static void leave_at_once(int status, void *arg UNUSED)
{
	_exit(status);
}

static _Noreturn void child_main(const struct view *view, int program, int channel, char **command)
{
	char mapped;

	on_exit(leave_at_once, NULL);
	install_filter();
	if (read(channel, &mapped, 1) != 1)
		_exit(1);
	view_build(view);
	allow_ping();
	lock_settings();
	environment_prepare(view->draft->loaded, command);
	drop_capabilities();
	become_init(program, channel, command);
}

static _Noreturn void explain_clone_failure(void)
{
	if (errno != EPERM && errno != ENOSPC && errno != EACCES && errno != EINVAL)
		die("cannot start the command: %m");
	die("cannot make the command's namespaces: %m; user namespaces are restricted here. Look "
	    "at "
	    "the sysctls user.max_user_namespaces, kernel.unprivileged_userns_clone and "
	    "kernel.apparmor_restrict_unprivileged_userns, or at the container's seccomp profile");
}

struct confined confine_start(const struct view *view, char **command)
{
	AUTO_FD int program = process_open(BINDIR, INIT_PROGRAM);
	struct confined confined = { 0 };
	int pair[2];

	if (program < 0)
		die("cannot open libexec/postern/" INIT_PROGRAM ": %s", strerror(-program));
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair))
		die("socketpair: %m");
	confined.init = syscall(SYS_clone, NAMESPACES | CLONE_PIDFD | SIGCHLD, NULL,
				&confined.pidfd, NULL, 0);
	if (confined.init < 0)
		explain_clone_failure();
	close(pair[confined.init ? 1 : 0]);
	if (!confined.init)
		child_main(view, program, pair[1], command);
	confined.channel = pair[0];

	AUTO(free) char *netns = xasprintf("/proc/%d/ns/net", confined.init);
	if (geteuid() != 0)
		write_process_file(confined.init, "setgroups", "deny");
	map_ids(confined.init, "uid_map", geteuid());
	map_ids(confined.init, "gid_map", getegid());
	confined.netns = open(netns, O_RDONLY | O_CLOEXEC);
	if (confined.netns < 0 || send(confined.channel, "", 1, MSG_NOSIGNAL) != 1)
		die("cannot reach the command's namespaces: %m");
	return confined;
}
