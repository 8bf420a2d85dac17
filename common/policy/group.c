#include "common/policy/group.h"

/* clang-format off */
#define IPV4(...) { { [10] = 0xff, 0xff, __VA_ARGS__ } }
#define IPV6(...) { { __VA_ARGS__ } }
/* clang-format on */

/* The dummy address of RFC 7600 and the discard prefix of RFC 6666: routable, yet nobody's. */
#define STAND_IN4 IPV4(192, 0, 0, 8)
#define STAND_IN6 IPV6(0x01, 0x00, [15] = 1)

const struct addr stand_in4 = STAND_IN4, stand_in6 = STAND_IN6;

/* The first match counts. */
static const struct range {
	struct addr prefix;
	unsigned bits;
	enum group group;
} ranges[] = {
	{ IPV4(169, 254, 169, 254), ADDR_BITS, GROUP_META },
	{ IPV4(169, 254, 170, 2), ADDR_BITS, GROUP_META },
	{ IPV4(100, 100, 100, 200), ADDR_BITS, GROUP_META },
	{ IPV6(0xfd, 0x00, 0x0e, 0xc2, [14] = 0x02, 0x54), ADDR_BITS, GROUP_META },
	{ STAND_IN4, ADDR_BITS, GROUP_STAND_IN },
	{ STAND_IN6, ADDR_BITS, GROUP_STAND_IN },
	{ IPV4(0), ADDR_IPV4_BITS + 8, GROUP_UNROUTED },
	{ IPV4(240), ADDR_IPV4_BITS + 4, GROUP_UNROUTED },
	{ IPV6(0), ADDR_BITS, GROUP_UNROUTED },
	{ IPV4(127), ADDR_IPV4_BITS + 8, GROUP_LOOPBACK },
	{ IPV6([15] = 1), ADDR_BITS, GROUP_LOOPBACK },
	{ IPV4(169, 254), ADDR_IPV4_BITS + 16, GROUP_LINK_LOCAL },
	{ IPV6(0xfe, 0x80), 10, GROUP_LINK_LOCAL },
	{ IPV4(224), ADDR_IPV4_BITS + 4, GROUP_MULTICAST },
	{ IPV6(0xff), 8, GROUP_MULTICAST },
	{ IPV4(10), ADDR_IPV4_BITS + 8, GROUP_PRIVATE },
	{ IPV4(172, 16), ADDR_IPV4_BITS + 12, GROUP_PRIVATE },
	{ IPV4(192, 168), ADDR_IPV4_BITS + 16, GROUP_PRIVATE },
	{ IPV4(100, 64), ADDR_IPV4_BITS + 10, GROUP_PRIVATE },
	{ IPV4(198, 18), ADDR_IPV4_BITS + 15, GROUP_PRIVATE },
	{ IPV6(0xfc), 7, GROUP_PRIVATE },
	{ IPV6(0xfe, 0xc0), 10, GROUP_PRIVATE },
};

static const struct tunnel {
	struct addr prefix;
	unsigned bits;
	size_t ipv4_at;
} tunnels[] = {
	{ IPV6(0x00, 0x64, 0xff, 0x9b), 96, 12 },	      /* NAT64 */
	{ IPV6(0x00, 0x64, 0xff, 0x9b, 0x00, 0x01), 48, 12 }, /* a site's own NAT64 */
	{ IPV6(0x20, 0x02), 16, 2 },			      /* 6to4 */
};

const char *group_name(enum group group)
{
	static const char *const names[GROUP_COUNT] = {
		[GROUP_PUBLIC] = "public",     [GROUP_PRIVATE] = "private",
		[GROUP_LOOPBACK] = "loopback", [GROUP_LINK_LOCAL] = "link-local",
		[GROUP_META] = "meta",	       [GROUP_MULTICAST] = "multicast",
		[GROUP_HOST] = "host",	       [GROUP_UNROUTED] = "never routed",
		[GROUP_STAND_IN] = "stand-in",
	};

	return names[group];
}

struct addr addr_masked(const struct addr *addr, unsigned bits)
{
	struct addr masked = { 0 };

	memcpy(masked.bytes, addr->bytes, bits / 8);
	if (bits % 8)
		masked.bytes[bits / 8] = addr->bytes[bits / 8] & (0xff00 >> bits % 8);
	return masked;
}

static struct addr unwrapped(const struct addr *addr)
{
	for (size_t i = 0; i < COUNT(tunnels); i++)
		if (addr_in_prefix(addr, &tunnels[i].prefix, tunnels[i].bits))
			return addr_from_ipv4(addr->bytes + tunnels[i].ipv4_at);
	return *addr;
}

static enum group group_by_range(const struct addr *addr)
{
	for (size_t i = 0; i < COUNT(ranges); i++)
		if (addr_in_prefix(addr, &ranges[i].prefix, ranges[i].bits))
			return ranges[i].group;
	return GROUP_PUBLIC;
}

static bool is_wire_address(ProtobufCBinaryData wire, const struct addr *addr)
{
	struct addr other;

	return addr_from_wire(wire, &other) == 0 && addr_equal(&other, addr);
}

static bool is_hosts_own(const struct policy_site *site, const struct destination *to)
{
	for (size_t i = 0; i < site->n_host_addrs; i++)
		if (addr_equal(&site->host_addrs[i], &to->addr) ||
		    addr_equal(&site->host_addrs[i], &to->written))
			return true;
	return false;
}

struct destination group_classify(const struct policy_site *site, const struct addr *addr)
{
	struct destination to = { .written = *addr, .addr = unwrapped(addr) };

	to.group = group_by_range(&to.addr);
	if (!site)
		return to;
	const Interface *link = site->interface;
	to.gateway = link && (is_wire_address(link->gateway4, &to.addr) ||
			      is_wire_address(link->gateway6, addr));
	bool ordinary = to.group == GROUP_PUBLIC || to.group == GROUP_PRIVATE ||
			to.group == GROUP_LINK_LOCAL;
	if (to.gateway || (ordinary && is_hosts_own(site, &to)))
		to.group = GROUP_HOST;
	return to;
}

enum group group_of_range(const struct addr *addr, unsigned bits)
{
	if (bits == ADDR_BITS)
		return group_classify(NULL, addr).group;
	for (size_t i = 0; i < COUNT(tunnels); i++)
		if (addr_in_prefix(addr, &tunnels[i].prefix, MIN(bits, tunnels[i].bits)))
			return GROUP_COUNT;
	for (size_t i = 0; i < COUNT(ranges); i++) {
		const struct range *range = &ranges[i];

		if (range->group == GROUP_META || range->group == GROUP_STAND_IN)
			continue;
		if (addr_in_prefix(addr, &range->prefix, MIN(bits, range->bits)))
			return range->bits <= bits ? range->group : GROUP_COUNT;
	}
	return GROUP_PUBLIC;
}

bool policy_is_stand_in(const struct addr *addr)
{
	return addr_equal(addr, &stand_in4) || addr_equal(addr, &stand_in6);
}
