/* What every Check program shares. */
#pragma once

#include <check.h>
#include <stdint.h>

#include "common/util.h"

/* Each program defines this; main.c runs it. */
void unit_add_tests(TCase *tests);

/* A seeded generator for property tests: the next number below `bound`. */
uint32_t unit_random(uint64_t *state, uint32_t bound);
