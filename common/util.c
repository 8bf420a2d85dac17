#include "common/util.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

void free_auto(void *owner)
{
	free(*(void **)owner);
}

void fd_close(int *fd)
{
	int saved = errno;

	if (*fd >= 0)
		close(fd_move(fd));
	errno = saved;
}

int fd_move(int *fd)
{
	int moved = *fd;

	*fd = -1;
	return moved;
}

static PRINTF(1, 0) void vsay(const char *format, va_list arguments)
{
	char text[4096];

	vsnprintf(text, sizeof(text), format, arguments);
	fprintf(stderr, "%s: %s\n", program_invocation_short_name, text);
}

void say(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsay(format, arguments);
	va_end(arguments);
}

void die(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsay(format, arguments);
	va_end(arguments);
	exit(1);
}

void *must(void *allocated)
{
	if (!allocated)
		die("out of memory");
	return allocated;
}

void *xmalloc(size_t size)
{
	return must(malloc(MAX(size, 1)));
}

void *xcalloc(size_t count, size_t size)
{
	return must(calloc(MAX(count, 1), MAX(size, 1)));
}

void *xreallocarray(void *old, size_t count, size_t size)
{
	return must(reallocarray(old, MAX(count, 1), MAX(size, 1)));
}

char *xstrdup(const char *text)
{
	return must(strdup(text));
}

char *xasprintf(const char *format, ...)
{
	va_list arguments;
	char *text;

	va_start(arguments, format);
	int length = vasprintf(&text, format, arguments);
	va_end(arguments);
	return must(length < 0 ? NULL : text);
}

void random_bytes(void *out, size_t size)
{
	if (getrandom(out, size, 0) != (ssize_t)size)
		die("getrandom: %m");
}

int number_parse(const char *text, uint64_t max, uint64_t *out)
{
	if (!*text || text[strspn(text, "0123456789")])
		return -EINVAL;
	errno = 0;
	uint64_t value = strtoull(text, NULL, 10);
	if (errno || value > max)
		return -ERANGE;
	*out = value;
	return 0;
}

int64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_BOOTTIME, &now);
	return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}
