/* posternd's own socket, on which root and the members of socket_group ask for sandboxes. */
#pragma once

#include "posternd/posternd.h"

/* Exits if another posternd has the socket. */
struct service *service_new(struct posternd *posternd);
/* Gives the socket to the configured group. Returns 0 or a negative errno. */
int service_set_group(const struct posternd *posternd);
void service_unlink(const struct posternd *posternd);
