/* What `policyctl check` is asked about. */
#pragma once

#include "common/addr.h"
#include "common/hostname.h"
#include "proto/base.pb-c.h"

struct probe {
	bool ingress;
	bool lookup; /* dns:NAME, and no flow */
	Protocol protocol;
	Wire wire;
	struct hostname name; /* or else the address */
	struct addr addr;
	uint16_t port;
	struct hostname sni; /* if it was given */

	/* For a URL. The caller frees `path`, which is NULL for anything else. */
	struct reader authority;
	const char *method;
	char *path;
};

/* `ingress` and `method` are set already. Borrows `target`. Exits with EXIT_USAGE if it is bad. */
void probe_parse(struct probe *probe, const char *target, const char *sni);
