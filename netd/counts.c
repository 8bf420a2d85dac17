#include "netd/counts.h"

#include "common/timer.h"
#include "proto/audit.pb-c.h"

#define REPORT_MS 500

static char *const names[COUNT_KINDS] = {
	[COUNT_FRAMES_SENT] = "frames_sent",
	[COUNT_BYTES_SENT] = "frame_bytes_sent",
	[COUNT_FRAMES_RECEIVED] = "frames_received",
	[COUNT_BYTES_RECEIVED] = "frame_bytes_received",
	[COUNT_MALFORMED] = "frames_malformed",
	[COUNT_SPOOFED] = "frames_spoofed",
	[COUNT_UNSUPPORTED] = "frames_unsupported",
	[COUNT_OVERFLOWED] = "frames_overflowed",
};

static void on_report(UNUSED int fd, UNUSED short what, void *arg)
{
	struct counts *counts = arg;
	Counter counters[COUNT_KINDS], *list[COUNT_KINDS];
	Counts message = COUNTS__INIT;

	if (ipc_backlog(counts->daemon->policyd)) {
		timer_arm(counts->report, REPORT_MS);
		return;
	}
	for (size_t i = 0; i < COUNT_KINDS; i++) {
		counter__init(&counters[i]);
		counters[i].name = names[i];
		counters[i].value = counts->values[i];
		counts->values[i] = 0;
		list[i] = &counters[i];
	}
	message.n_counters = COUNT_KINDS;
	message.counters = list;
	ipc_send(counts->daemon->policyd, &message.base);
	counts->changed = false;
}

void counts_init(struct counts *counts, struct daemon *daemon)
{
	*counts = (struct counts){ .daemon = daemon,
				   .report = must(evtimer_new(daemon->base, on_report, counts)) };
}

void counts_add(struct counts *counts, enum count kind, uint64_t amount)
{
	counts->values[kind] += amount;
	if (!counts->changed)
		timer_arm(counts->report, REPORT_MS);
	counts->changed = true;
}
