/* What dnsd's parts share. */
#pragma once

#include "common/daemon.h"
#include "dnsd/cache.h"

/* Unsent bytes: past this many to policyd dnsd reads no query, and to netd it drops replies. */
#define DNSD_BACKLOG_MAX (256 * 1024)

enum tally {
	TALLY_MALFORMED, /* dropped */
	TALLY_OVERFLOW,	 /* past a limit */
	TALLY_TIMEOUT,
	TALLY_FAILURE, /* no resolver had a usable answer: an outage, or a CNAME loop */
	TALLY_KINDS,
};

struct dnsd {
	struct daemon daemon;
	struct ipc *netd;
	bool held; /* until policyd has read its backlog */

	struct resolvers *resolvers; /* NULL until the first DnsdConfig */
	uint32_t timeout_ms;
	bool ipv4, ipv6;

	struct cache cache;
	struct table lookups; /* by ticket */
	uint64_t last_ticket;
	struct table streams; /* by id */
	struct buf reply;     /* where each is built */

	struct event *report;
	bool report_due;
	uint64_t tallies[TALLY_KINDS];
};

extern const struct jail_rule dnsd_jail[];
