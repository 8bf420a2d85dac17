#include <fcntl.h>
#include <linux/netlink.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include "policyd/policyd.h"

#define SOCKET(family, type, protocol)                                                             \
	ARGS(ARG_INT_IS(0, family), ARG_BITS(1, 0xf, type), ARG_INT_IS(2, protocol))
#define OPTION(level, name) ARGS(ARG_INT_IS(1, level), ARG_INT_IS(2, name))

const struct jail_rule policyd_jail[] = {
	JAIL_ALLOW_IF(socket, SOCKET(AF_INET, SOCK_STREAM, 0), "TCP"),
	JAIL_ALLOW_IF(socket, SOCKET(AF_INET6, SOCK_STREAM, 0), "TCP"),
	JAIL_ALLOW_IF(socket, SOCKET(AF_INET, SOCK_DGRAM, 0), "UDP"),
	JAIL_ALLOW_IF(socket, SOCKET(AF_INET6, SOCK_DGRAM, 0), "UDP"),
	JAIL_ALLOW_IF(socket, SOCKET(AF_INET, SOCK_DGRAM, IPPROTO_ICMP), "echo"),
	JAIL_ALLOW_IF(socket, SOCKET(AF_INET6, SOCK_DGRAM, IPPROTO_ICMPV6), "echo"),
	JAIL_ALLOW_IF(socket, ARGS(ARG_INT_IS(0, AF_NETLINK), ARG_INT_IS(2, NETLINK_ROUTE)),
		      "the host's own addresses"),
	JAIL_ALLOW_IF(socketpair, ARG_INT_IS(0, AF_UNIX), "flows and channels between daemons"),
	JAIL_ALLOW(connect, "dialling, and taking a socket back"),
	JAIL_ALLOW(bind, "netlink; finding which loopback a UDP service is on"),
	JAIL_ALLOW(accept4, "published ports"),
	JAIL_ALLOW(getsockname, "netlink; taking a UDP socket back"),
	JAIL_ALLOW(shutdown, "taking a socket back"),
	JAIL_ALLOW_IF(setsockopt, OPTION(SOL_SOCKET, SO_LINGER), "a failure is a reset"),
	JAIL_ALLOW_IF(setsockopt, OPTION(SOL_SOCKET, SO_SNDBUF),
		      "room in the links between daemons"),
	JAIL_ALLOW_IF(setsockopt, OPTION(IPPROTO_TCP, TCP_NODELAY), "the guest does the batching"),
	JAIL_ALLOW_IF(setsockopt, OPTION(IPPROTO_IP, IP_PKTINFO), "a published port's address"),
	JAIL_ALLOW_IF(setsockopt, OPTION(IPPROTO_IPV6, IPV6_RECVPKTINFO), "likewise"),
	JAIL_ALLOW_IF(getsockopt, OPTION(SOL_SOCKET, SO_ERROR), "how a connect ended"),
	JAIL_ALLOW_IF(getsockopt, OPTION(IPPROTO_TCP, TCP_INFO), "whether a flow has drained"),
	JAIL_ALLOW(sendmsg, "descriptors; replies from a published UDP port"),
	JAIL_ALLOW(sendmmsg, "audit records to syslog"),
	JAIL_ALLOW_IF(sendto, ARG_INT_IS(5, sizeof(struct sockaddr_nl)), "netlink"),
	JAIL_ALLOW_IF(fcntl, ARG_INT_IS(1, F_DUPFD_CLOEXEC), "descriptors waiting to be sent"),
	JAIL_ALLOW(lseek, "the size of a sealed policy"),
	{ 0 },
};
