/* posternd starts a monitor for each sandbox, under the operator's floor. It distrusts callers. */
#pragma once

#include <event2/event.h>

#include "posternd/config.h"

struct posternd {
	struct event_base *base;
	const char *config_path; /* NULL for the default */
	struct config *config;
	char *run_dir;
	bool foreground;
	struct roster *roster;
	struct service *service;
};
