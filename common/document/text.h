/* The parts of a Policy as text. Each function appends. */
#pragma once

#include "common/policy/policy.h"

/* In the order of Rule.Protocols' bits, then NULL. */
extern const char *const protocol_names[];

/* Both kinds of wildcard come out as *.NAME. */
void pattern_text(struct buf *out, const HostPattern *pattern);
void target_text(struct buf *out, const Target *target);
/* A token, but for the '+' between several protocols or ranges of ports. */
void rule_text(struct buf *out, const Rule *rule);
