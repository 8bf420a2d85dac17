/* The far side of the one socket that an instance of libslirp believes it has. */
#pragma once

#include <sys/types.h>

struct stack_socket {
	/* Returns a count of bytes, 0 at a clean end, or -1 for "not now". */
	ssize_t (*read)(void *owner, void *data, size_t len);
	/* Takes it all. */
	void (*write)(void *owner, const void *data, size_t len);
};

/* Directs libslirp's next calls. */
void overrides_select(const struct stack_socket *socket, void *owner);
