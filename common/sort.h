/* Sorting for jailed code. Past 1 KiB glibc's qsort calls sysinfo, which some jails forbid. */
#pragma once

#include <stddef.h>

/* Like qsort, and stable. */
void sort(void *items, size_t count, size_t size, int (*compare)(const void *a, const void *b));
