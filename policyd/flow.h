/* The guest's flows: the verdict on a SYN, the verdict on the first bytes, and later ones. */
#pragma once

#include "policyd/grant.h"

/* A grant for netd, or NULL, with a record of why, if the guest has too many. */
struct grant *flow_new(struct policyd *policyd, enum grant_kind kind, Protocol protocol,
		       const struct endpoint *to);

/* Judges every grant under the current policy, and revokes those that it no longer allows. */
void flows_judge_again(struct policyd *policyd);

int flow_on_open(struct ipc_message *message);
int flow_on_identify(struct ipc_message *message);
int flow_on_relayed(struct ipc_message *message);
