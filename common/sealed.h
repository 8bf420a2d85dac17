/* Sealed memory files: how policies, secret values and the CA key travel between processes. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "common/reader.h"

/* Each returns a descriptor whose content can never change, or a negative errno. */
int sealed_create(const char *label, struct reader content);
/* Wipes its own copy of the packed message. */
int sealed_pack(const ProtobufCMessage *message);

/*
 * Maps the whole of `fd`, which is sealed or a file that the caller trusts not to shrink.
 * Returns 0, -EFBIG past `max` bytes, or another negative errno.
 * Calls lseek, mmap and munmap.
 */
int sealed_map(int fd, size_t max, struct reader *out);
void sealed_unmap(struct reader *mapped);

/* Whether both can be mapped, and hold the same bytes. */
bool sealed_equal(int a, int b);

/* Whether nobody can change or shrink `fd`. Whoever takes one from a user asks this first. */
bool sealed_is_sealed(int fd);
