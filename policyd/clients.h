/* policyctl's queries, on connections that the monitor has vetted. */
#pragma once

#include "policyd/policyd.h"

struct clients *clients_new(void);

/* A new audit record, for those who follow the log. */
void clients_publish(struct policyd *policyd, struct reader record);
/* Answers those who were waiting for the daemons' last records. */
void clients_on_synced(struct policyd *policyd);

int clients_on_query(struct ipc_message *message);
