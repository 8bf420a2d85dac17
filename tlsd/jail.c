/* What tlsd may ask of the kernel, beside jail_base_rules. */
#include <errno.h>

#include "tlsd/tlsd.h"

const struct jail_rule tlsd_jail[] = {
	JAIL_ALLOW_IF(recvfrom, ARG_IS(4, 0), "payload"),
	JAIL_ALLOW(writev, "a message and its payload together"),
	JAIL_ALLOW_IF(shutdown, ARG_INT_IS(1, SHUT_WR), "the only clean end of a stream"),
	JAIL_ALLOW(lseek, "the size of a sealed policy"),
	JAIL_ALLOW(getrandom, "TLS, and the keys of hash tables"),
	JAIL_ALLOW(time, "the wall clock, where the vDSO cannot tell it"),
	JAIL_FAIL(futex, EINVAL,
		  "pthread_once wakes threads that do not exist, and ignores this error"),
	JAIL_FAIL(openat, ENOENT, "malloc_trim looks for the kernel's overcommit setting"),
	{ 0 },
};
