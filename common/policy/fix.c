/* The narrowest rule or key that would lift a denial. The guest's text goes in only escaped. */
#include "common/policy/ruleset.h"

static void add_name(struct buf *out, const struct hostname *name)
{
	buf_printf(out, "%s%s", strchr(name->text, '.') ? "" : "domain=", name->text);
}

static void add_address(struct buf *out, const struct addr *addr)
{
	buf_printf(out, addr_is_ipv4(addr) ? "%s" : "[%s]", addr_text(addr).text);
}

static void add_destination(struct buf *out, const struct destination *to)
{
	if (to->gateway)
		buf_add_text(out, "host");
	else
		add_address(out, &to->addr);
}

/* A name that a rule could open the address by, or NULL. */
static const struct hostname *usable_name(const struct flow_question *flow,
					  const struct destination *to)
{
	if (flow->ingress || (to->group != GROUP_PUBLIC && to->group != GROUP_PRIVATE))
		return NULL;
	if (has_name(flow->name))
		return flow_name_is_pinned(flow) ? flow->name : NULL;
	return flow->n_pins ? flow->pins[0] : NULL;
}

void policy_fix_flow(const struct policy_site *site, const struct flow_question *flow,
		     const struct decision *denial, struct buf *out)
{
	struct destination to = group_classify(site, &flow->to.addr);
	const struct hostname *name = usable_name(flow, &to);

	if (denial->obstacle == OBSTACLE_QUIC)
		buf_add_text(out, "\"tls\": {\"block_quic_on_intercept\": false}");
	if (denial->obstacle != OBSTACLE_RULE)
		return;
	buf_add_text(out, flow->ingress ? "allow:ingress@" : "allow@");
	if (name)
		add_name(out, name);
	else
		add_destination(out, &to);
	if (flow->protocol == PROTOCOL__ICMP)
		buf_add_text(out, addr_is_ipv4(&to.written) ? ":icmpv4" : ":icmpv6");
	else
		buf_printf(out, ":%s:%u", flow->protocol == PROTOCOL__UDP ? "udp" : "tcp",
			   flow->to.port);
}

void policy_fix_lookup(const struct hostname *name, const struct decision *denial, struct buf *out)
{
	if (denial->obstacle != OBSTACLE_RULE)
		return;
	if (!has_name(name) || name_is_alias(name)) {
		buf_add_text(out, has_name(name) ? "allow@host" : "allow@dns");
		return;
	}
	buf_add_text(out, "allow@");
	add_name(out, name);
}

void policy_fix_answer(const struct policy_site *site, const struct hostname *name,
		       const struct addr *addr, struct buf *out)
{
	struct destination to = group_classify(site, addr);

	if (to.group == GROUP_PRIVATE) {
		buf_printf(out, "\"dns\": {\"allow_private\": [\"%s\"]}", name->text);
	} else if (to.group < GROUP_UNROUTED) {
		buf_add_text(out, "allow@");
		add_destination(out, &to);
	}
}

void policy_fix_request(const struct request_question *request,
			const struct request_decision *denial, struct buf *out)
{
	struct hostname name;

	if (denial->decision.obstacle != OBSTACLE_RULE ||
	    policy_authority_name(request->authority, &name))
		return;
	buf_printf(out, "{\"match\": {\"scheme\": \"%s\", \"host\": \"%s\", \"port\": %u",
		   request->tls ? "https" : "http",
		   has_name(&name) ? name.text : addr_text(&request->to.addr).text,
		   request->to.port);
	buf_add_text(out, ", \"method\": [");
	buf_add_json(out, request->method);
	buf_add_text(out, "], \"path\": ");
	buf_add_json(out, request_path(request));
	buf_add_text(out, "}, \"action\": {\"allow\": true}}");
}
