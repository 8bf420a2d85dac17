/*
 * The jail that every daemon enters before it reads input. The monitor starts the daemon in new
 * namespaces (jail_spawn); the daemon gives up everything else itself (jail_enter).
 */
#pragma once

#include <fcntl.h>
#include <seccomp.h>
#include <stdbool.h>
#include <sys/types.h>

/* What root's daemons run as. An ordinary user's keep that user's id, in a user namespace. */
#define JAIL_UID 65534
/* The most descriptors that a daemon may have, if the inherited hard limit allows so many. */
#define JAIL_FILES_MAX (1 << 17)

/* One permitted use of a system call. Any call that no rule covers kills the process. */
struct jail_rule {
	const char *call;
	int error; /* if not zero, the call fails with this errno instead of running */
	struct scmp_arg_cmp conditions[3];
	const char *reason;
};

/* An int is compared on its low 32 bits only: the rest of its register is undefined. */
// clang-format off
#define ARG_IS(index, value) { index, SCMP_CMP_EQ, value, 0 }
#define ARG_INT_IS(index, value) { index, SCMP_CMP_MASKED_EQ, 0xffffffff, (uint32_t)(value) }
#define ARG_BITS(index, mask, value) { index, SCMP_CMP_MASKED_EQ, mask, value }
#define ARG_LACKS(index, bits) ARG_BITS(index, bits, 0)
#define ARGS(...) __VA_ARGS__
/* A descriptor's flags are shared with policyd's copy, which must never block or signal. */
#define ARGS_SET_NONBLOCK ARG_INT_IS(1, F_SETFL), ARG_BITS(2, O_NONBLOCK | O_ASYNC, O_NONBLOCK)

#define JAIL_ALLOW(name, why) { .call = #name, .reason = (why) }
#define JAIL_ALLOW_IF(name, tests, why) { .call = #name, .conditions = { tests }, .reason = (why) }
#define JAIL_FAIL(name, errno_, why) { .call = #name, .error = (errno_), .reason = (why) }
// clang-format on

/* What memory, the event loop and ipc.h need. Every jail has these; tables end with { 0 }. */
extern const struct jail_rule jail_base_rules[];

/* Adds the base rules and `rules` to a filter, for its architectures; or exits. */
void jail_compile(scmp_filter_ctx filter, const struct jail_rule *rules);

/* Leaves the file system, root and all capabilities, and loads the filter; or exits. */
void jail_enter(const struct jail_rule *rules);

/*
 * Executes the program `executable` as the first process of new PID, IPC, UTS and mount
 * namespaces and, without `host_network`, of an empty network namespace. It gets `fds` as
 * descriptors 0 and up, nothing else, and an empty environment, and dies with the caller.
 * Returns its pid or a negative errno.
 */
pid_t jail_spawn(int executable, const char *name, bool host_network, const int *fds, int n_fds);
