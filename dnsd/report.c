/* Reports to policyd. The timer runs only while there is something to say. */
#include "dnsd/report.h"

#include "common/timer.h"
#include "proto/audit.pb-c.h"
#include "proto/dns.pb-c.h"

#define FOLD_MS 50

static const char *const tally_names[TALLY_KINDS] = {
	[TALLY_MALFORMED] = "malformed",
	[TALLY_OVERFLOW] = "overflow",
	[TALLY_TIMEOUT] = "timeouts",
	[TALLY_FAILURE] = "failures",
};

static void send_hits(void *arg, const struct question *question, uint32_t hits)
{
	const struct dnsd *dnsd = arg;
	CachedLookup message = CACHED_LOOKUP__INIT;

	message.name = (char *)question->name.text;
	message.type = question->type;
	message.count = hits;
	ipc_send_later(dnsd->daemon.policyd, &message.base);
}

static void send_tally(struct dnsd *dnsd, enum tally tally)
{
	Counter counter = COUNTER__INIT;
	Counter *counters[] = { &counter };
	Counts message = COUNTS__INIT;

	counter.name = (char *)tally_names[tally];
	counter.value = dnsd->tallies[tally];
	message.counters = counters;
	message.n_counters = COUNT(counters);
	ipc_send_later(dnsd->daemon.policyd, &message.base);
	dnsd->tallies[tally] = 0;
}

static void on_report(UNUSED int fd, UNUSED short what, void *arg)
{
	struct dnsd *dnsd = arg;

	dnsd->report_due = false;
	cache_report(&dnsd->cache);
	for (enum tally tally = 0; tally < TALLY_KINDS; tally++)
		if (dnsd->tallies[tally])
			send_tally(dnsd, tally);
}

void report_init(struct dnsd *dnsd)
{
	cache_init(&dnsd->cache, send_hits, dnsd);
	dnsd->report = must(evtimer_new(dnsd->daemon.base, on_report, dnsd));
}

void report_soon(struct dnsd *dnsd)
{
	if (!dnsd->report_due)
		timer_arm(dnsd->report, FOLD_MS);
	dnsd->report_due = true;
}

void report_tally(struct dnsd *dnsd, enum tally tally)
{
	dnsd->tallies[tally]++;
	report_soon(dnsd);
}
