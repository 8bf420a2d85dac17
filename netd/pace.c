#include "netd/pace.h"

#define PERIOD_MS 16
#define BULK_BYTES_PER_MS (64 * 1024)
#define CROWD_FLOWS 32
/* So that another frame is likely to come during the wait. */
#define CROWD_FRAMES_PER_MS 16
/* Fewer are a guest that waits for each answer. */
#define FRAMES_PER_BATCH_MIN 2
/* After such a batch netd is behind, and more is waiting already. */
#define FULL_FRAMES 64
#define FULL_BYTES (512 * 1024)

static bool was_heavy(const struct pace *pace, size_t busy_flows, int64_t ms)
{
	bool crowd = busy_flows >= CROWD_FLOWS && pace->period.frames >= CROWD_FRAMES_PER_MS * ms;

	return (crowd || pace->period.bytes >= BULK_BYTES_PER_MS * ms) &&
	       pace->taken >= FRAMES_PER_BATCH_MIN * pace->batches;
}

bool pace_should_wait(struct pace *pace, size_t busy_flows, int64_t now_ms)
{
	struct traffic last = pace->batch;
	int64_t passed = now_ms - pace->since_ms;

	pace->batch = (struct traffic){ 0 };
	pace->period.frames += last.frames;
	pace->period.bytes += last.bytes;
	pace->taken += last.frames;
	pace->batches++;
	if (passed >= PERIOD_MS)
		*pace = (struct pace){ .since_ms = now_ms,
				       .heavy = was_heavy(pace, busy_flows, passed) };
	return pace->heavy && last.frames < FULL_FRAMES && last.bytes < FULL_BYTES;
}
