/* Making audit records, and the totals that policyctl asks for. */
#pragma once

#include "common/tally.h"
#include "policyd/fields.h"
#include "policyd/policyd.h"

struct audit_totals {
	struct tally counters;
	struct tally denials; /* each key is the members of a row */
	struct tally learned;
};

struct audit *audit_new(struct policyd *policyd);
/* Call with the first Configure, before any record. */
void audit_start(struct policyd *policyd, uint64_t first_id);
const struct audit_totals *audit_totals(const struct policyd *policyd);

/*
 * One record is made at a time: begin it, add members to the result with the longest last, then
 * end it. An id of 0 takes the next of policyd's own.
 */
struct fields *audit_begin(struct policyd *policyd, const char *event, const char *verdict);
void audit_end(struct policyd *policyd, uint64_t id);
/* The first of its kind is written now, and its repeats later, as one record with a count. */
void audit_end_folded(struct policyd *policyd, uint64_t id);
/* Writes those counts now. */
void audit_unfold(struct policyd *policyd);

/* Begins a record with the verdict, the rule, its origin and the reason. */
struct fields *audit_begin_decision(struct policyd *policyd, const char *event,
				    const struct decision *decision);
/* Adds the fix to the record being made, and counts the denial for the summary. */
void audit_denial(struct policyd *policyd, const char *target, const char *fix);
/* In learn mode, adds to the record being made a rule that the learned policy needs. */
void audit_learn(struct policyd *policyd, const char *rule);

/* Whole records. */
void audit_process(struct policyd *policyd, const char *format, ...) PRINTF(2, 3);
void audit_lost(struct policyd *policyd, const char *sink, uint64_t count);

/* Adds to the counter "group_name". */
void audit_count(struct policyd *policyd, const char *group, const char *name, uint64_t amount);

const char *protocol_name(Protocol protocol);
