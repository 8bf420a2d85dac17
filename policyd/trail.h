/*
 * Where finished audit records go: syslog, the audit file, and the recent ones in memory.
 * They leave in batches. While syslog is behind, the daemons are not heard, which slows this
 * guest alone; while it is away, records are counted as lost and traffic goes on.
 */
#pragma once

#include "policyd/policyd.h"

struct trail *trail_new(struct policyd *policyd);

/* The most that one record may take, so that its syslog message fits. */
size_t trail_record_max(const struct trail *trail);

/* One JSON object with no newline in it. */
void trail_add(struct trail *trail, struct reader record);
/* Writes all that can be written now. Returns whether that was everything. */
bool trail_flush(struct trail *trail);

/* The recent records, one a line. */
struct reader trail_recent(const struct trail *trail);

int trail_on_syslog(struct ipc_message *message);
int trail_on_audit_file(struct ipc_message *message);
