/*
 * Preloaded, this adds the seconds in the file STEP_FILE to the wall clock of Postern's daemons.
 * The file is mapped before they are jailed. No other program, and no real clock, is affected.
 */
#include <fcntl.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#define STEP_FILE "/run/clock-step"

static const volatile int64_t *step = &(const int64_t){ 0 };

__attribute__((constructor)) static void map_step(void)
{
	/* The monitor starts each daemon as the first process of a namespace. */
	int fd = getpid() == 1 ? open(STEP_FILE, O_RDONLY | O_CLOEXEC) : -1;

	if (fd < 0)
		return;
	step = mmap(NULL, sizeof(*step), PROT_READ, MAP_SHARED, fd, 0);
	close(fd);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's are reserved */
int clock_gettime(clockid_t clock, struct timespec *now)
{
	int result = syscall(SYS_clock_gettime, clock, now);

	if (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE)
		now->tv_sec += *step;
	return result;
}

int gettimeofday(struct timeval *restrict now, void *restrict zone)
{
	int result = syscall(SYS_gettimeofday, now, zone);

	now->tv_sec += *step;
	return result;
}

time_t time(time_t *out)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	if (out)
		*out = now.tv_sec;
	return now.tv_sec;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
