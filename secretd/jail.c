/* What secretd may ask of the kernel, beside jail_base_rules. */
#include "secretd/jail.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/socket.h>

const struct jail_rule secretd_jail[] = {
	JAIL_ALLOW_IF(recvfrom, ARG_IS(4, 0), "replies, from sockets that policyd connected"),
	JAIL_ALLOW(writev, "a message and its payload together"),
	JAIL_ALLOW_IF(shutdown, ARG_INT_IS(1, SHUT_WR), "the clean end of a connection"),
	JAIL_ALLOW(lseek, "the size of a sealed file"),
	JAIL_ALLOW(getrandom, "TLS, serial numbers and hash keys"),
	JAIL_ALLOW(mlock, "keeps values and the CA's key out of swap"),
	JAIL_ALLOW_IF(madvise, ARG_INT_IS(2, MADV_DONTDUMP), "and out of core dumps"),
	JAIL_ALLOW(time, "the wall clock, where the vDSO cannot tell it"),
	JAIL_FAIL(futex, EINVAL, "pthread_once wakes threads that do not exist"),
	JAIL_FAIL(openat, ENOENT, "malloc_trim looks for the kernel's overcommit setting"),
	{ 0 },
};
