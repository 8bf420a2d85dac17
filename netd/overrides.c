/*
 * libslirp makes its own sockets and has no hook for that, so these functions take the place of
 * the C library's. libslirp gets a number that is no descriptor and never sees an error, which it
 * would turn into a clean end. Calls on real descriptors go to the kernel. tests/system/
 * test_libslirp.py fails if libslirp imports a call that nobody has considered here.
 */
#undef _FORTIFY_SOURCE
#include "netd/overrides.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/util.h"

#define NO_DESCRIPTOR INT_MAX

static const struct stack_socket *selected;
static void *selected_owner;

void overrides_select(const struct stack_socket *socket, void *owner)
{
	selected = socket;
	selected_owner = owner;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved
int socket(UNUSED int domain, UNUSED int type, UNUSED int protocol)
{
	return NO_DESCRIPTOR;
}

int connect(UNUSED int fd, UNUSED __CONST_SOCKADDR_ARG address, UNUSED socklen_t len)
{
	return 0;
}

int getpeername(UNUSED int fd, UNUSED __SOCKADDR_ARG address, UNUSED socklen_t *len)
{
	return 0;
}

ssize_t recv(int fd, void *data, size_t len, int flags)
{
	if (fd != NO_DESCRIPTOR)
		return recvfrom(fd, data, len, flags, NULL, NULL);
	ssize_t got = selected->read(selected_owner, data, len);
	if (got < 0)
		errno = EAGAIN;
	return got;
}

ssize_t send(int fd, const void *data, size_t len, int flags)
{
	if (fd != NO_DESCRIPTOR)
		return sendto(fd, data, len, flags, NULL, 0);
	if (len)
		selected->write(selected_owner, data, len);
	return len;
}

int shutdown(int fd, int how)
{
	return fd == NO_DESCRIPTOR ? 0 : syscall(SYS_shutdown, fd, how);
}

int close(int fd)
{
	return fd == NO_DESCRIPTOR ? 0 : syscall(SYS_close, fd);
}

int setsockopt(int fd, int level, int name, const void *value, socklen_t len)
{
	return fd == NO_DESCRIPTOR ? 0 : syscall(SYS_setsockopt, fd, level, name, value, len);
}

int getsockopt(int fd, int level, int name, void *value, socklen_t *len)
{
	if (fd != NO_DESCRIPTOR)
		return syscall(SYS_getsockopt, fd, level, name, value, len);
	memset(value, 0, *len);
	return 0;
}

int fcntl64(int fd, int command, ...)
{
	va_list arguments;

	va_start(arguments, command);
	long argument = va_arg(arguments, long);
	va_end(arguments);
	return fd == NO_DESCRIPTOR ? 0 : syscall(SYS_fcntl, fd, command, argument);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

/* Each instance would seed a generator from /dev/urandom, and uses it for nothing in TCP. */
void *g_rand_new(void);
void g_rand_free(void *generator);

void *g_rand_new(void)
{
	return NULL;
}

void g_rand_free(UNUSED void *generator)
{
}
