/* The monitor's half of the jail: what only a parent can arrange. */
#include "common/jail/jail.h"

#include <errno.h>
#include <linux/capability.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/process.h"
#include "common/util.h"

/* A user's new namespace grants capabilities that execve would drop. jail_enter needs two. */
static int carry_capabilities(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	uint32_t needed = 1U << CAP_SYS_ADMIN | 1U << CAP_SETPCAP;
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { { needed, needed,
									   needed } };

	return syscall(SYS_capset, &header, sets) ||
	       prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_SYS_ADMIN, 0, 0) ||
	       prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_SETPCAP, 0, 0);
}

pid_t jail_spawn(int executable, const char *name, bool host_network, const int *fds, int n_fds)
{
	bool root = geteuid() == 0;
	unsigned long flags = SIGCHLD | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWNS |
			      (host_network ? 0 : CLONE_NEWNET) | (root ? 0 : CLONE_NEWUSER);
	pid_t pid = syscall(SYS_clone, flags, NULL, NULL, NULL, 0);

	if (pid)
		return pid < 0 ? -errno : pid;
	if (prctl(PR_SET_PDEATHSIG, SIGKILL) || (!root && carry_capabilities())) {
		say("cannot prepare %s's jail: %m", name);
		_exit(1);
	}
	process_become(executable, (char *[]){ (char *)name, NULL }, fds, n_fds);
}
