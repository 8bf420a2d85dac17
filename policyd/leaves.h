/* Requests for leaf certificates, which reach secretd only for flows that are to be decrypted. */
#pragma once

#include "policyd/policyd.h"

struct leaves *leaves_new(void);
/* That daemon has died. */
void leaves_forget(struct policyd *policyd, Role role);

int leaves_on_sign(struct ipc_message *message);
int leaves_on_leaf(struct ipc_message *message);
