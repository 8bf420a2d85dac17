/*
 * Linked into the programs of ./dev sanitize, and of no other build. The sanitizers need more
 * system calls and memory than a jail allows, so the linker sends those two steps here.
 */
#include <sys/resource.h>

#include "common/jail/jail.h"
#include "tests/fuzz/fuzz.h"

/* The lab makes this, and conftest.py fails each test after which it holds a report. */
#define REPORTS "/var/tmp/sanitizers"

/* The linters run without the sanitizers' headers. */
const char *__asan_default_options(void);
void __sanitizer_sandbox_on_notify(void *arguments);
void __sanitizer_set_report_fd(void *fd);

WRAPS(jail_enter);
WRAPS(seccomp_load);
WRAPS(setrlimit);

static bool jailing;

/* A daemon has no environment. Looking for leaks takes /proc and ptrace; ./dev fuzz does that. */
const char *__asan_default_options(void)
{
	return "detect_leaks=0:log_path=" REPORTS "/report";
}

void __wrap_jail_enter(const struct jail_rule *rules)
{
	int reports = open(REPORTS "/jailed", O_WRONLY | O_APPEND | O_CLOEXEC);

	if (reports < 0)
		die("this build has no system call filters, and runs only under ./dev sanitize");
	__sanitizer_set_report_fd((void *)(intptr_t)reports); // NOLINT(performance-no-int-to-ptr)
	__sanitizer_sandbox_on_notify(NULL);
	jailing = true;
	__real_jail_enter(rules);
}

int __wrap_seccomp_load(scmp_filter_ctx filter)
{
	return jailing ? 0 : __real_seccomp_load(filter);
}

int __wrap_setrlimit(__rlimit_resource_t resource, const struct rlimit *limit)
{
	return resource == RLIMIT_DATA ? 0 : __real_setrlimit(resource, limit);
}
