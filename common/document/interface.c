/* The guest's link: a slot's share of the pools, or what the key `interface` says. */
#include <arpa/inet.h>
#include <netinet/ether.h>

#include "common/document/build.h"
#include "common/policy/group.h"

#define IPV4_POOL_DEFAULT "172.16.0.0/12"
#define IPV6_POOL_DEFAULT "fd42:6d73:62::/48"
#define IPV4_SLOT_BITS 30
#define IPV6_SLOT_BITS 64
#define IPV6_MTU_MIN 1280
#define MAC_TEXT_LEN 17

/* A range that the key gives, or else `otherwise`. False after failing. */
static bool take_range(const struct cursor *at, const char *otherwise, bool ipv4, struct addr *addr,
		       unsigned *bits)
{
	const char *text = at->value ? json_string_value(at->value) : otherwise;
	bool parsed = cidr_parse(text, addr, bits) && addr_is_ipv4(addr) == ipv4;
	enum group group = parsed ? group_classify(NULL, addr).group : GROUP_UNROUTED;

	if ((group == GROUP_PUBLIC || group == GROUP_PRIVATE ||
	     (ipv4 && group == GROUP_LINK_LOCAL)) &&
	    (otherwise || *bits == ADDR_BITS))
		return true;
	document_fail(at->doc, "%s: %s is not an ordinary %s %s", at->place,
		      document_quote(at->doc, text), ipv4 ? "IPv4" : "IPv6",
		      otherwise ? "CIDR" : "address");
	return false;
}

/* The first address of the slot's share, which has `share_bits` of 128. */
static struct addr take_share(const struct cursor *at, const char *otherwise, uint32_t slot,
			      unsigned share_bits)
{
	bool ipv4 = share_bits > ADDR_IPV4_BITS;
	struct addr pool = { 0 };
	unsigned bits;

	if (!take_range(at, otherwise, ipv4, &pool, &bits))
		return pool;
	if (bits > share_bits || (uint64_t)slot >> MIN(share_bits - bits, 32U))
		document_fail(at->doc, "%s has no /%d for slot %u; widen it, or pick a lower slot",
			      at->place, ipv4 ? IPV4_SLOT_BITS : IPV6_SLOT_BITS, slot);
	for (unsigned bit = share_bits - 1; slot; slot >>= 1, bit--)
		pool.bytes[bit / 8] |= (slot & 1) << (7 - bit % 8);
	return pool;
}

/* The narrowest subnet where both are neither the first address nor the last. */
static unsigned subnet_bits(uint32_t guest, uint32_t gateway)
{
	unsigned bits = IPV4_SLOT_BITS;

	for (; bits > 1; bits--) {
		uint32_t hosts = UINT32_MAX >> bits;

		if ((guest & ~hosts) == (gateway & ~hosts) && (MIN(guest, gateway) & hosts) &&
		    (MAX(guest, gateway) & hosts) != hosts)
			break;
	}
	return bits;
}

static ProtobufCBinaryData ipv4_bytes(struct document *doc, uint32_t number)
{
	uint32_t bytes = htonl(number);
	struct addr addr = addr_from_ipv4(&bytes);

	return document_bytes(doc, &addr, sizeof(addr));
}

static void take_ipv4(struct document *doc, Interface *link, uint32_t slot, bool routed)
{
	struct cursor given = document_find(doc, "interface.ipv4_address");
	struct cursor pool = document_find(doc, "interface.ipv4_pool");
	struct addr addr = take_share(&pool, IPV4_POOL_DEFAULT, given.value ? 0 : slot,
				      ADDR_IPV4_BITS + IPV4_SLOT_BITS);
	unsigned bits;

	if (given.value ? !take_range(&given, NULL, true, &addr, &bits) : !routed)
		return;
	struct reader bytes = reader_of(addr_ipv4(&addr), 4);
	uint32_t guest = reader_u32(&bytes) + (given.value ? 0 : 2);
	uint32_t gateway = guest % 4 == 1 ? guest + 1 : guest - 1;
	link->guest4 = ipv4_bytes(doc, guest);
	link->gateway4 = ipv4_bytes(doc, gateway);
	link->prefix4 = subnet_bits(guest, gateway);
}

static void take_ipv6(struct document *doc, Interface *link, uint32_t slot, bool routed)
{
	struct cursor given = document_find(doc, "interface.ipv6_address");
	struct cursor pool = document_find(doc, "interface.ipv6_pool");
	struct addr guest =
		take_share(&pool, IPV6_POOL_DEFAULT, given.value ? 0 : slot, IPV6_SLOT_BITS);
	unsigned bits;

	guest.bytes[15] = 2;
	if (given.value ? !take_range(&given, NULL, false, &guest, &bits)
			: !routed || link->mtu < IPV6_MTU_MIN)
		return;
	struct addr gateway = addr_masked(&guest, IPV6_SLOT_BITS);
	gateway.bytes[15] = 1;
	if (addr_in_prefix(&guest, &gateway, ADDR_BITS - 1))
		document_fail(doc, "%s: ::1 is the gateway; use ::2 or above", given.place);
	if (link->mtu < IPV6_MTU_MIN)
		document_fail(doc, "%s: IPv6 needs an MTU of %d at least", given.place,
			      IPV6_MTU_MIN);
	link->guest6 = document_bytes(doc, &guest, sizeof(guest));
	link->gateway6 = document_bytes(doc, &gateway, sizeof(gateway));
}

static void take_macs(struct document *doc, Interface *link, uint32_t slot)
{
	struct cursor given = document_find(doc, "interface.mac");
	const char *text = json_string_value(given.value);
	struct ether_addr gateway = { { 0x02, 0x6d, 0x73, slot >> 8, slot, 1 } }, guest = gateway;
	bool valid = !given.value || json_array_size(given.value) == ETH_ALEN;

	guest.ether_addr_octet[ETH_ALEN - 1] = 2;
	for (size_t i = 0; i < MIN(json_array_size(given.value), ETH_ALEN); i++)
		guest.ether_addr_octet[i] = json_integer_value(json_array_get(given.value, i));
	if (text)
		valid = strlen(text) == MAC_TEXT_LEN && ether_aton_r(text, &guest);
	if (!valid || guest.ether_addr_octet[0] & 1 || !memcmp(&guest, &gateway, ETH_ALEN) ||
	    !memcmp(&guest, &(struct ether_addr){ 0 }, ETH_ALEN))
		document_fail(doc,
			      "%s: give a unicast address other than the gateway's, such as "
			      "\"02:00:00:00:00:02\"",
			      given.place);
	link->mac = document_bytes(doc, &guest, ETH_ALEN);
	link->gateway_mac = document_bytes(doc, &gateway, ETH_ALEN);
}

Interface *document_interface(struct document *doc, uint32_t slot, bool ipv4, bool ipv6)
{
	Interface *link = MESSAGE(doc, interface);
	const json_t *mtu = document_find(doc, "interface.mtu").value;

	link->mtu = mtu ? json_integer_value(mtu) : MTU_DEFAULT;
	take_macs(doc, link, slot);
	take_ipv4(doc, link, slot, ipv4);
	take_ipv6(doc, link, slot, ipv6);
	return doc->error ? NULL : link;
}
