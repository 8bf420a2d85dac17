/* The audit records of flows, and the rules that learn mode draws from them. */
#pragma once

#include "policyd/fields.h"
#include "policyd/grant.h"

/* A verdict on a flow or a socket. `revoked` is for one that was open. */
void record_verdict(const struct grant *grant, const struct decision *decision, bool revoked);
/* A flow that is refused for want of room. */
void record_overflow(struct policyd *policyd, Protocol protocol, const struct endpoint *to,
		     size_t max);
/* The end of a flow that was let through. */
void record_close(struct grant *grant);

/* Adds to the record being made the rule that would let this name be looked up, and no more. */
void record_learned_lookup(struct policyd *policyd, const struct hostname *name);

/* The members that describe a flow, in records and in "policyctl flows". */
void record_flow_fields(struct fields *fields, const struct grant *grant);
