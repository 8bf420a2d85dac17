/* What the other daemons and the monitor report for the audit trail. */
#pragma once

#include "policyd/policyd.h"

int report_on_request(struct ipc_message *message);
int report_on_violation(struct ipc_message *message);
int report_on_notice(struct ipc_message *message);
int report_on_counts(struct ipc_message *message);
int report_on_happened(struct ipc_message *message);
