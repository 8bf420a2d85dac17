/*
 * Whether to let frames gather before reading them, as a busy network card does. Each wake-up costs
 * the sender, and each batch wakes the daemons behind netd. Only bulk and crowds of flows wait:
 * to a few short exchanges the wait would be longer than the work.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The kernel's timer slack, 50 µs as a rule, comes on top. */
#define PACE_WAIT_US 30

struct traffic {
	int64_t frames, bytes;
};

/* Starts as zeros. The link adds to `batch` what it reads, and to `period` what it writes. */
struct pace {
	struct traffic batch, period;
	int64_t since_ms;
	int64_t taken, batches;
	bool heavy;
};

/* Before each batch. */
bool pace_should_wait(struct pace *pace, size_t busy_flows, int64_t now_ms);
