/* What a command was denied, for the person who ran it. */
#pragma once

#include "policyctl/client.h"

/* Prints to standard error; nothing if nothing was denied. Uses up the connection. Never exits. */
void summary_print(struct client *client);
