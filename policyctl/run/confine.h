/* The command's namespaces, over which it has no power. A failure prints its cause and exits. */
#pragma once

#include "policyctl/run/view.h"

/* The caller closes the descriptors. */
struct confined {
	pid_t init; /* a child */
	int pidfd;
	int netns;
	int channel; /* see init.h */
};

/* Returns while the child still builds the view. The command waits for INIT_START. */
struct confined confine_start(const struct view *view, char **command);
