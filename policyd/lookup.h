/* Verdicts on names and on their answers, and the resolvers that dnsd may use. */
#pragma once

#include "policyd/policyd.h"
#include "proto/dns.pb-c.h"

struct lookups *lookups_new(void);

/* Borrows from the policy and from the host's list, until either changes. */
DnsdConfig lookups_config(const struct policyd *policyd);
bool lookups_use_resolver(const struct policyd *policyd, const struct endpoint *resolver);

/* After a change of policy: removes the pins that it would not have made. */
void lookups_judge_again(struct policyd *policyd);
/* That daemon has died. */
void lookups_forget(struct policyd *policyd, Role role);

int lookup_on_check(struct ipc_message *message);
int lookup_on_answer(struct ipc_message *message);
int lookup_on_cached(struct ipc_message *message);
int lookup_on_resolvers(struct ipc_message *message);
