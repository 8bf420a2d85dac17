#include "policyd/sockets.h"

#include <errno.h>
#include <linux/tcp.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/jail/jail.h"
#include "common/util.h"

#define FDS_RESERVED 256
#define SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)

/* The kernel's numbers, which its own header for TCP_INFO leaves out. */
enum {
	STATE_FIN_WAIT2 = 5,
	STATE_TIME_WAIT = 6,
	STATE_CLOSE = 7
};

static int fd_ceiling;

void sockets_init(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit))
		die("getrlimit: %m");
	rlim_t most = MIN(limit.rlim_max, JAIL_FILES_MAX);
	fd_ceiling = most - MIN(FDS_RESERVED, most / 2);
}

/* The kernel gives the lowest free number, so a high one means that nearly all are taken. */
static int within_budget(int fd)
{
	if (fd < 0)
		return -errno;
	if (fd < fd_ceiling)
		return fd;
	close(fd);
	return -EMFILE;
}

static int set_linger(int fd, bool reset)
{
	struct linger linger = { .l_onoff = reset };

	return setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof(linger));
}

static int prepare_tcp(int fd)
{
	int on = 1;

	return set_linger(fd, true) || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
}

static int open_socket(Protocol protocol, int family)
{
	int echo = family == AF_INET ? IPPROTO_ICMP : IPPROTO_ICMPV6;
	int type = protocol == PROTOCOL__TCP ? SOCK_STREAM : SOCK_DGRAM;

	return within_budget(
		socket(family, type | SOCKET_FLAGS, protocol == PROTOCOL__ICMP ? echo : 0));
}

int socket_dial(Protocol protocol, const struct endpoint *to, bool *connecting)
{
	union sockaddr_any address;
	socklen_t len = endpoint_to_sockaddr(to, &address);
	AUTO_FD int fd = open_socket(protocol, address.sa.sa_family);

	if (fd < 0)
		return fd;
	if (protocol == PROTOCOL__TCP && prepare_tcp(fd))
		return -errno;
	int failed = connect(fd, &address.sa, len);
	/* On this host or its virtual links the handshake is over by now; asking saves a wait. */
	if (failed && errno == EINPROGRESS)
		failed = connect(fd, &address.sa, len);
	*connecting = failed && errno == EALREADY;
	return failed && !*connecting ? -errno : fd_move(&fd);
}

int socket_outcome(int fd)
{
	int error;
	socklen_t len = sizeof(error);

	return getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &len) ? -errno : -error;
}

int socket_accept(int listener, struct endpoint *peer)
{
	union sockaddr_any address;
	socklen_t len = sizeof(address);
	AUTO_FD int fd = accept4(listener, &address.sa, &len, SOCKET_FLAGS);

	if (fd < 0 || prepare_tcp(fd))
		return -errno;
	int err = endpoint_from_sockaddr(&address.sa, peer);
	return err ? err : within_budget(fd_move(&fd));
}

int socket_pair(int type, int ends[2])
{
	int made[2];

	if (socketpair(AF_UNIX, type | SOCKET_FLAGS, 0, made))
		return -errno;
	if (within_budget(made[1]) < 0) {
		close(made[0]);
		return -EMFILE;
	}
	ends[0] = made[0];
	ends[1] = made[1];
	return 0;
}

/* Closing our copy is not enough: a holder may say that it closed its own, and keep it. */
void socket_finish(int *fd, Protocol protocol)
{
	if (*fd < 0 || protocol != PROTOCOL__TCP) {
		socket_revoke(fd, protocol);
		return;
	}
	set_linger(*fd, false);
	shutdown(*fd, SHUT_RDWR);
	fd_close(fd);
}

/*
 * Disconnecting resets TCP. It would open a datagram socket to every sender, so that is shut
 * and then aimed at itself.
 */
void socket_revoke(int *fd, Protocol protocol)
{
	union sockaddr_any address = { .sa.sa_family = AF_UNSPEC };
	socklen_t len = sizeof(address);

	if (*fd < 0)
		return;
	if (protocol != PROTOCOL__TCP) {
		shutdown(*fd, SHUT_RDWR);
		getsockname(*fd, &address.sa, &len);
	}
	(void)!connect(*fd, &address.sa, len);
	fd_close(fd);
}

bool socket_delivered(int fd, uint64_t *bytes)
{
	struct tcp_info info = { 0 };
	socklen_t len = sizeof(info);

	if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &len))
		return true;
	*bytes += info.tcpi_bytes_acked;
	return info.tcpi_state == STATE_FIN_WAIT2 || info.tcpi_state == STATE_TIME_WAIT ||
	       info.tcpi_state == STATE_CLOSE;
}

struct addr loopback_addr(bool ipv4)
{
	return ipv4 ? addr_from_ipv4((uint8_t[]){ 127, 0, 0, 1 }) : (struct addr){ { [15] = 1 } };
}

bool socket_udp_is_free(const struct endpoint *local)
{
	union sockaddr_any address;
	socklen_t len = endpoint_to_sockaddr(local, &address);
	AUTO_FD int fd = open_socket(PROTOCOL__UDP, address.sa.sa_family);

	return fd < 0 || bind(fd, &address.sa, len) == 0 || errno != EADDRINUSE;
}
