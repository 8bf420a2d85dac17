/* Policies from JSON, and the site that the engine's tests share. */
#pragma once

#include "common/document/document.h"

#define GATEWAY4 "172.16.0.1"
#define GATEWAY6 "fd42:6d73:62::1"
#define HOSTS_OWN "198.51.100.1"

/* NULL if the loader refuses either document. Quotes may be single. `floor` may be NULL. */
struct policy *fixture_policy(const char *json, const char *floor);
json_t *fixture_json(const char *text);
const struct policy_site *fixture_site(void);

struct addr fixture_addr(const char *text);
/* NULL is no name. */
struct hostname fixture_name(const char *text);
