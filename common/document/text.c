#include "common/document/text.h"

#include "common/policy/group.h"

const char *const protocol_names[] = { "tcp", "udp", "icmpv4", "icmpv6", NULL };

void pattern_text(struct buf *out, const HostPattern *pattern)
{
	if (pattern->kind != HOST_PATTERN__KIND__EXACT)
		buf_add_text(out, pattern->kind == HOST_PATTERN__KIND__ANY ? "*" : "*.");
	buf_add_text(out, pattern->name);
}

static void cidr_text(struct buf *out, const Target *target)
{
	struct addr addr = { 0 };

	addr_from_wire(target->address, &addr);
	bool ipv4 = addr_is_ipv4(&addr);
	buf_printf(out, "%s%s", ipv4 ? "" : "[", addr_text(&addr).text);
	if (target->bits < ADDR_BITS)
		buf_printf(out, "/%u", target->bits - (ipv4 ? ADDR_IPV4_BITS : 0));
	buf_add_text(out, ipv4 ? "" : "]");
}

void target_text(struct buf *out, const Target *target)
{
	if (target->kind == TARGET__KIND__NAME)
		pattern_text(out, target->name);
	else if (target->kind == TARGET__KIND__CIDR)
		cidr_text(out, target);
	else if (target->kind == TARGET__KIND__GROUP)
		buf_add_text(out, group_name((enum group)target->group));
	else
		buf_add_text(out, target->kind == TARGET__KIND__LOOKUPS ? "dns" : "any");
}

void rule_text(struct buf *out, const Rule *rule)
{
	static const char *const directions[] = { "", ":ingress", ":any" };
	char separator = ':';

	buf_printf(out, "%s%s@", rule->allow ? "allow" : "deny", directions[rule->direction]);
	target_text(out, rule->target);
	for (size_t i = 0; protocol_names[i]; i++) {
		if (rule->protocols & 1U << i) {
			buf_printf(out, "%c%s", separator, protocol_names[i]);
			separator = '+';
		}
	}
	if (rule->n_ports && !rule->protocols)
		buf_add_text(out, ":any");
	for (size_t i = 0; i < rule->n_ports; i += 2) {
		buf_printf(out, "%c%u", i ? '+' : ':', rule->ports[i]);
		if (rule->ports[i + 1] != rule->ports[i])
			buf_printf(out, "-%u", rule->ports[i + 1]);
	}
}
