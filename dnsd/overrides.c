/*
 * libunbound makes its own sockets and has no hook for that. These functions take the place of the
 * C library's in the whole process, and turn its calls into dial.h's. A system test fails if
 * libunbound imports a network call that is neither here nor known to be harmless.
 */
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "dnsd/dial.h"

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved

static int with_errno(int result)
{
	if (result >= 0)
		return result;
	errno = -result;
	return -1;
}

static int dial_sockaddr(int fd, const struct sockaddr *address)
{
	struct endpoint to;
	int err = endpoint_from_sockaddr(address, &to);

	return err ? err : dial_connect(fd, &to);
}

int socket(UNUSED int family, int type, UNUSED int protocol)
{
	return with_errno(dial_socket(type == SOCK_STREAM ? PROTOCOL__TCP : PROTOCOL__UDP));
}

/* The kernel picks a random port for policyd's socket. */
int bind(UNUSED int fd, UNUSED __CONST_SOCKADDR_ARG address, UNUSED socklen_t len)
{
	return 0;
}

int setsockopt(UNUSED int fd, UNUSED int level, UNUSED int name, UNUSED const void *value,
	       UNUSED socklen_t len)
{
	return 0;
}

/* Only SO_ERROR is asked for, and the write that follows reports the same. */
int getsockopt(UNUSED int fd, UNUSED int level, UNUSED int name, void *value, socklen_t *len)
{
	memset(value, 0, *len);
	return 0;
}

int connect(int fd, __CONST_SOCKADDR_ARG address, UNUSED socklen_t len)
{
	return with_errno(dial_sockaddr(fd, address.__sockaddr__));
}

/* A build with TCP Fast Open, such as Debian's, connects this way, and writes again later. */
ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	int err = flags & MSG_FASTOPEN ? dial_sockaddr(fd, message->msg_name) : -EPERM;

	return with_errno(err ? err : -EINPROGRESS);
}

int close(int fd)
{
	int result = (int)syscall(SYS_close, fd);

	dial_closed(fd);
	return result;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
