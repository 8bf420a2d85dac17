/* posternd.json, read and checked as a whole. */
#pragma once

#include <sys/types.h>

#include "common/util.h"
#include "proto/control.pb-c.h"

#define CONFIG_PATH SYSCONFDIR "/postern/posternd.json"
#define CONFIG_NO_GROUP ((gid_t)-1)

struct config {
	int floor;	/* a sealed Policy, or empty */
	char *defaults; /* JSON, or NULL */
	char *ca_cert;	/* of the defaults' intercept_ca, or NULL */
	int ca_key;	/* opened, and never read here; or -1 */
	gid_t socket_group;
	uint64_t max_sandboxes_per_user;
	char *netns_dir; /* or NULL */
	SyslogSettings syslog;
};

/*
 * A NULL path is CONFIG_PATH, which may be absent. On failure returns NULL and, for the caller to
 * free, the file, the place and the fix.
 */
struct config *config_load(const char *path, char **error);
void config_free(struct config *config);
DEFINE_AUTO(struct config *, config_free)
