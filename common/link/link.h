/* Making a guest's link inside a network namespace, and recognising one that somebody else made. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "proto/monitor.pb-c.h"

#define LINK_OWN_UID ((uid_t)-1)

struct link_request {
	int netns; /* a descriptor; the caller is root or owns the namespace's user namespace */
	const Interface *interface;
	/*
	 * NULL or "" for an interface with the guest's addresses and default routes. Otherwise the
	 * tap for a VMM to open, whose frames bypass the namespace's own stack. It is made for
	 * `vmm_uid` unless it exists, and it outlasts the link, dropping every frame from then on.
	 */
	const char *vmm_tap;
	uid_t vmm_uid;
};

struct link_result {
	char error[256];   /* after a failure: the cause, for people */
	bool made_vmm_tap; /* it did not exist before */
};

/*
 * Returns a non-blocking descriptor of framing ATTACH__FRAMING__TAP, whose interface goes when its
 * last copy closes; or a negative errno, with nothing left behind. Distrusts the request. The
 * caller stays in its namespaces: a short-lived child does the work, and raises no SIGCHLD.
 */
int link_open(const struct link_request *request, struct link_result *result);

/* Takes back a VMM's tap that link_open made. Returns 0 or a negative errno. */
int link_remove_vmm_tap(const struct link_request *request);

/*
 * Asks a tap or a Unix socket what it is, and turns on the offloads of a tap that can carry them.
 * `listening` is set for a socket that has no peer yet. Returns 0, or -EINVAL for anything else.
 */
int link_identify(int fd, Attach__Framing *framing, bool *listening);
