/* What `policyctl stats` shows of the link. */
#pragma once

#include "common/daemon.h"

enum count {
	COUNT_FRAMES_SENT, /* by the guest */
	COUNT_BYTES_SENT,
	COUNT_FRAMES_RECEIVED,
	COUNT_BYTES_RECEIVED,
	COUNT_MALFORMED,
	COUNT_SPOOFED,
	COUNT_UNSUPPORTED,
	COUNT_OVERFLOWED, /* dropped at a full queue or table */
	COUNT_KINDS,
};

struct counts {
	struct daemon *daemon;
	struct event *report;
	bool changed;
	uint64_t values[COUNT_KINDS];
};

void counts_init(struct counts *counts, struct daemon *daemon);
/* policyd hears of it within a second. */
void counts_add(struct counts *counts, enum count kind, uint64_t amount);
