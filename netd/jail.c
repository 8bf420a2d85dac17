/* What netd may ask of the kernel, beyond jail_base_rules. */
#include <fcntl.h>
#include <netinet/udp.h>

#include "netd/netd.h"

#define OPTION(level, name) ARGS(ARG_INT_IS(1, level), ARG_INT_IS(2, name))

const struct jail_rule netd_jail[] = {
	JAIL_ALLOW(read, "frames"),
	JAIL_ALLOW(writev, "frames, with their headers apart"),
	JAIL_ALLOW(recvfrom, "payload"),
	JAIL_ALLOW(clock_nanosleep, "letting a busy guest's frames gather"),
	JAIL_ALLOW_IF(shutdown, ARG_INT_IS(1, SHUT_WR), "the guest's half-close"),
	JAIL_ALLOW_IF(shutdown, ARG_INT_IS(1, SHUT_RDWR), "a stream that lost its framing"),
	JAIL_ALLOW_IF(fcntl, ARG_INT_IS(1, F_GETFL), "making the link non-blocking"),
	JAIL_ALLOW_IF(fcntl, ARGS_SET_NONBLOCK, "making the link non-blocking"),
	JAIL_ALLOW_IF(setsockopt, OPTION(IPPROTO_IP, IP_MTU_DISCOVER), "the guest's DF bit"),
	JAIL_ALLOW_IF(setsockopt, OPTION(IPPROTO_IPV6, IPV6_MTU_DISCOVER), "the same for IPv6"),
	JAIL_ALLOW_IF(setsockopt, OPTION(SOL_UDP, UDP_SEGMENT), "many datagrams in one write"),
	JAIL_ALLOW_IF(getsockopt, OPTION(SOL_SOCKET, SO_MEMINFO), "the room in a stream"),
	JAIL_ALLOW_IF(getsockopt, OPTION(IPPROTO_IP, IP_MTU), "the MTU for \"too big\""),
	JAIL_ALLOW_IF(getsockopt, OPTION(IPPROTO_IPV6, IPV6_MTU), "the same for IPv6"),
	{ 0 },
};
