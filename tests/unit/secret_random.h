/* Random text for the tests of secrets. */
#pragma once

#include "common/buf.h"
#include "tests/unit/unit.h"

static inline void add_random(uint64_t *seed, const char *alphabet, size_t len, struct buf *out)
{
	while (len--)
		buf_add(out, &alphabet[unit_random(seed, strlen(alphabet))], 1);
}
