/*
 * policyd judges flows and names, keeps the pins, makes every socket and writes the audit trail.
 * It distrusts the other four daemons, and believes the monitor.
 */
#pragma once

#include "common/arena.h"
#include "common/daemon.h"
#include "common/policy/policy.h"
#include "common/table.h"
#include "proto/monitor.pb-c.h"

/* Each part keeps its own state behind one of these pointers. */
struct policyd {
	struct daemon daemon;

	/* NULL until the first Configure; no daemon is heard before that. */
	struct policy *policy;
	const Sandbox *sandbox;
	struct arena sandbox_memory;
	uint64_t generation;

	struct audit *audit;
	struct clients *clients;
	struct grants *grants;
	struct leaves *leaves;
	struct lookups *lookups;
	struct table origins; /* origin.c's */
	struct peers *peers;
	struct pins *pins;
	struct ports *ports;
	struct site *site;
	struct stop *stop; /* NULL until the monitor says so */
	struct trail *trail;
};

extern const struct jail_rule policyd_jail[];
extern const struct ipc_route policyd_routes[];
