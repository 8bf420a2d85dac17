/* The sandbox's end: nothing that the guest sent, and no audit record, is left behind. */
#pragma once

#include "policyd/policyd.h"

int stop_on_stop(struct ipc_message *message);
/* The daemons may have sent their last records. */
void stop_on_synced(struct policyd *policyd);
