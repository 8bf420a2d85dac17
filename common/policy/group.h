/* The one classifier of addresses. */
#pragma once

#include "common/policy/policy.h"

#define ADDR_BITS 128
#define ADDR_IPV4_BITS 96 /* ahead of a mapped IPv4 address */

/* The groups that a rule can name, and two that it cannot. */
enum group {
	GROUP_PUBLIC = TARGET__GROUP__PUBLIC,
	GROUP_PRIVATE = TARGET__GROUP__PRIVATE,
	GROUP_LOOPBACK = TARGET__GROUP__LOOPBACK,
	GROUP_LINK_LOCAL = TARGET__GROUP__LINK_LOCAL,
	GROUP_META = TARGET__GROUP__META,
	GROUP_MULTICAST = TARGET__GROUP__MULTICAST,
	GROUP_HOST = TARGET__GROUP__HOST,
	GROUP_UNROUTED,
	GROUP_STAND_IN,
	GROUP_COUNT,
};

struct destination {
	struct addr written;
	struct addr addr; /* the IPv4 address inside, if there is one */
	enum group group;
	bool gateway;
};

extern const struct addr stand_in4, stand_in6;

/* As a token spells it. */
const char *group_name(enum group group);

/* With no site, nothing is in the group `host`. */
struct destination group_classify(const struct policy_site *site, const struct addr *addr);

/* The group of a whole range, apart from `host` and `meta` addresses in it; or GROUP_COUNT. */
enum group group_of_range(const struct addr *addr, unsigned bits);

/* Clears all but the first `bits`. */
struct addr addr_masked(const struct addr *addr, unsigned bits);
