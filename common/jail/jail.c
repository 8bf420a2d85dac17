/* The daemon's half of the jail. Runs before any input is read. */
#include "common/jail/jail.h"

#include <errno.h>
#include <grp.h>
#include <linux/capability.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/util.h"

#define JAIL_DATA_MAX (8ULL << 30)
/* The flags that decide whether a mapping counts as data. */
#define MAP_UNCOUNTED (MAP_TYPE | MAP_GROWSDOWN | MAP_HUGETLB)

const struct jail_rule jail_base_rules[] = {
	JAIL_ALLOW(brk, "malloc"),
	JAIL_ALLOW_IF(mmap, ARGS(ARG_LACKS(2, PROT_EXEC), ARG_BITS(3, MAP_UNCOUNTED, MAP_PRIVATE)),
		      "malloc and sealed files; never code, and nothing past RLIMIT_DATA"),
	JAIL_ALLOW(mremap, "realloc"),
	JAIL_ALLOW(munmap, "free"),
	JAIL_ALLOW_IF(madvise, ARG_INT_IS(2, MADV_DONTNEED), "malloc_trim"),
	JAIL_ALLOW(epoll_ctl, "the event loop"),
	JAIL_ALLOW(epoll_wait, "the event loop"),
	JAIL_ALLOW(epoll_pwait, "the event loop, where there is no epoll_wait"),
	JAIL_ALLOW(clock_gettime, "time, where the vDSO cannot tell it"),
	JAIL_ALLOW(gettimeofday, "time, where the vDSO cannot tell it"),
	JAIL_ALLOW(restart_syscall, "a wait that SIGSTOP interrupted"),
	JAIL_ALLOW(recvmsg, "messages, and the descriptors that come with them"),
	JAIL_ALLOW_IF(sendto, ARG_IS(4, 0), "only to the peer that a socket already has"),
	JAIL_ALLOW(write, "last words on standard error, and payload"),
	JAIL_ALLOW(close, "descriptors that are done with"),
	JAIL_ALLOW(exit_group, "the end"),
	{ 0 },
};

static void check(long result, const char *step)
{
	if (result < 0)
		die("cannot enter the jail: %s: %m", step);
}

/* Any folder would do as the mount point; /proc is the one that Postern already depends on. */
static void enter_empty_root(void)
{
	check(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), "private mounts");
	check(mount("jail", "/proc", "tmpfs", MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC,
		    "mode=555"),
	      "empty root");
	check(chdir("/proc"), "chdir");
	check(syscall(SYS_pivot_root, ".", "."), "pivot_root");
	check(umount2(".", MNT_DETACH), "detaching the old root");
	check(chdir("/"), "chdir");
}

static void lower_limit(int resource, rlim_t most)
{
	struct rlimit limit;

	check(getrlimit(resource, &limit), "getrlimit");
	limit.rlim_cur = limit.rlim_max = MIN(limit.rlim_max, most);
	check(setrlimit(resource, &limit), "setrlimit");
}

static void drop_privileges(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };

	for (int capability = 0; prctl(PR_CAPBSET_DROP, capability) == 0; capability++)
		continue;
	check(errno == EINVAL ? 0 : -1, "bounding set");
	if (geteuid() == 0) {
		check(setgroups(0, NULL), "setgroups");
		check(setresgid(JAIL_UID, JAIL_UID, JAIL_UID), "setresgid");
		check(setresuid(JAIL_UID, JAIL_UID, JAIL_UID), "setresuid");
	}
	check(syscall(SYS_capset, &header, none), "capset");
	check(prctl(PR_SET_DUMPABLE, 0), "not dumpable");
	/* A change of user forgets this. */
	check(prctl(PR_SET_PDEATHSIG, SIGKILL), "parent-death signal");
}

static void add_rules(scmp_filter_ctx filter, const struct jail_rule *rule)
{
	for (; rule->call; rule++) {
		uint32_t action = rule->error ? SCMP_ACT_ERRNO(rule->error) : SCMP_ACT_ALLOW;
		unsigned count = 0;

		while (count < COUNT(rule->conditions) && rule->conditions[count].op)
			count++;
		errno = -seccomp_rule_add_array(filter, action,
						seccomp_syscall_resolve_name(rule->call), count,
						rule->conditions);
		check(-errno, rule->call);
	}
}

void jail_compile(scmp_filter_ctx filter, const struct jail_rule *rules)
{
	errno = -seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS);
	check(-errno, "seccomp");
	add_rules(filter, jail_base_rules);
	add_rules(filter, rules);
}

void jail_enter(const struct jail_rule *rules)
{
	/* Started any other way, the mounts below would change somebody else's namespace. */
	if (getpid() != 1 || getppid() != 0)
		die("only Postern's monitor starts this program; see policyctl(8)");
	enter_empty_root();
	drop_privileges();
	lower_limit(RLIMIT_CORE, 0);
	lower_limit(RLIMIT_NPROC, 0);
	lower_limit(RLIMIT_DATA, JAIL_DATA_MAX);
	lower_limit(RLIMIT_NOFILE, JAIL_FILES_MAX);

	scmp_filter_ctx filter = must(seccomp_init(SCMP_ACT_KILL_PROCESS));
	jail_compile(filter, rules);
	/* This sets no_new_privs too. */
	errno = -seccomp_load(filter);
	check(-errno, "seccomp");
	seccomp_release(filter);
}
