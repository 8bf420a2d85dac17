/* Published ports: their peers become inbound flows, under the ingress rules. */
#pragma once

#include "policyd/policyd.h"

struct ports *ports_new(void);

/* After a change of policy: serves the ports that it names, and closes the others. */
void ports_apply(struct policyd *policyd);

int ports_on_put(struct ipc_message *message);
