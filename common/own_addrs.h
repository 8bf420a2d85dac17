/* The addresses of this network namespace. */
#pragma once

#include "common/buf.h"

/* Replaces the content of `out` with a struct addr for each. Returns 0 or a negative errno. */
int own_addrs_read(struct buf *out);
