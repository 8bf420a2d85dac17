/* The system calls of dnsd, beside jail_base_rules. */
#include <fcntl.h>
#include <sys/socket.h>

#include "dnsd/dnsd.h"

const struct jail_rule dnsd_jail[] = {
	JAIL_ALLOW(poll, "the event loop, and waiting for a Grant"),
	JAIL_ALLOW(ppoll, "the same, where there is no poll"),
	JAIL_ALLOW(recvfrom, "queries and replies"),
	JAIL_ALLOW(writev, "libunbound's queries over TCP"),
	JAIL_ALLOW_IF(shutdown, ARG_INT_IS(1, SHUT_WR), "the clean end of a guest's connection"),
	JAIL_ALLOW_IF(fcntl, ARG_INT_IS(1, F_DUPFD_CLOEXEC), "a placeholder for a socket"),
	JAIL_ALLOW_IF(fcntl, ARG_INT_IS(1, F_GETFL), "libunbound makes its sockets non-blocking"),
	JAIL_ALLOW_IF(fcntl, ARGS_SET_NONBLOCK, "the same"),
	JAIL_ALLOW(dup3, "policyd's socket takes a placeholder's number"),
	JAIL_ALLOW(getrandom, "query ids"),
	JAIL_ALLOW(sysinfo, "qsort, when libunbound sorts 64 record sets or more"),
	JAIL_ALLOW(getpid, "libunbound notes who made a context"),
	JAIL_ALLOW(time, "libunbound, where the vDSO cannot tell the time"),
	{ 0 },
};
