/* What the engine must know of this host: the sandbox's link and the host's own addresses. */
#pragma once

#include "policyd/policyd.h"

struct site *site_new(void);

/* As of now; valid until the next call. */
const struct policy_site *site_now(struct policyd *policyd);

bool site_is_gateway(const struct policyd *policyd, const struct addr *addr);
