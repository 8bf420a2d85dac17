/* What policyd hears of without being asked: cached answers and counters, folded and in batches. */
#pragma once

#include "dnsd/dnsd.h"

/* Sets up the cache, too. */
void report_init(struct dnsd *dnsd);

/* The cache has hits to report. */
void report_soon(struct dnsd *dnsd);
void report_tally(struct dnsd *dnsd, enum tally tally);
