/* Ownership, allocation and time: the few things that every file needs. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define PRINTF(format_at, arguments_at) __attribute__((format(printf, format_at, arguments_at)))
#define UNUSED __attribute__((unused))

/*
 * AUTO(thing_free) struct thing *t: the scope owns t until MOVE(t) hands it on. The destructor
 * accepts NULL and is announced once, beside its declaration, with DEFINE_AUTO.
 */
#define AUTO(destructor) __attribute__((cleanup(destructor##_auto)))
#define DEFINE_AUTO(type, destructor)                                                              \
	UNUSED static inline void destructor##_auto(__typeof__(type) *owner)                       \
	{                                                                                          \
		destructor(*owner);                                                                \
	}
#define MOVE(owner)                                                                                \
	({                                                                                         \
		__typeof__(owner) moved_ = (owner);                                                \
		(owner) = NULL;                                                                    \
		moved_;                                                                            \
	})

/* The same for memory, with AUTO(free), and for descriptors, where -1 stands for none. */
void free_auto(void *owner);
#define AUTO_FD __attribute__((cleanup(fd_close)))
void fd_close(int *fd);
int fd_move(int *fd);

/* Print "program: text" on standard error. Only programs call these; libraries return errors. */
void say(const char *format, ...) PRINTF(1, 2);
_Noreturn void die(const char *format, ...) PRINTF(1, 2);

/*
 * Allocation never fails: a process without memory exits, which denies, and is started again.
 * Callers therefore bound whatever a peer can make them allocate.
 */
void *must(void *allocated) __attribute__((returns_nonnull));
void *xmalloc(size_t size) __attribute__((returns_nonnull));
void *xcalloc(size_t count, size_t size) __attribute__((returns_nonnull));
void *xreallocarray(void *old, size_t count, size_t size) __attribute__((returns_nonnull));
char *xstrdup(const char *text) __attribute__((returns_nonnull));
char *xasprintf(const char *format, ...) PRINTF(1, 2) __attribute__((returns_nonnull));
#define NEW(type) ((type *)xcalloc(1, sizeof(type)))

/* Fills `out`, of at most 256 bytes, from the kernel's generator. */
void random_bytes(void *out, size_t size);

/* Decimal digits only, up to `max`. Returns 0, -EINVAL or -ERANGE. */
int number_parse(const char *text, uint64_t max, uint64_t *out);

/* Milliseconds on a clock that is never stepped and runs through a suspend. */
int64_t now_ms(void);
