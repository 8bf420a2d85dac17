/* The far side of the one socket that an instance of libslirp believes it has. */
#pragma once

#include <sys/types.h>

/* Each returns a count of bytes, or -1 for "not now". Reading 0 bytes is the clean end. */
struct stack_socket {
	ssize_t (*read)(void *owner, void *data, size_t len);
	ssize_t (*write)(void *owner, const void *data, size_t len);
};

/* Directs libslirp's next calls. */
void overrides_select(const struct stack_socket *socket, void *owner);
