/* Sockets that daemons ask for on their own account: to origins, and to resolvers. */
#pragma once

#include "policyd/grant.h"

struct decision origin_judge(const struct grant *grant);

/* Whether tlsd or secretd has a connection there, which shows that it is up and speaks HTTP. */
bool origin_is_connected(const struct policyd *policyd, const struct endpoint *to);

int origin_on_dial(struct ipc_message *message);
