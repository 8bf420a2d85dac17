#include "policyd/record.h"

#include "common/policy/group.h"
#include "policyd/audit.h"
#include "policyd/pins.h"
#include "policyd/site.h"

/* The name that the guest most likely meant: the one on the wire, else the latest pin. */
static const struct hostname *likely_name(const struct flow_question *flow)
{
	if (flow->name)
		return flow->name;
	return flow->n_pins ? flow->pins[flow->n_pins - 1] : NULL;
}

static void add_name_target(struct buf *rule, const struct hostname *name)
{
	buf_printf(rule, "allow@%s%s", strchr(name->text, '.') ? "" : "domain=", name->text);
}

void record_learned_lookup(struct policyd *policyd, const struct hostname *name)
{
	AUTO_BUF struct buf rule = { 0 };

	if (!policy_settings(policyd->policy)->learn)
		return;
	add_name_target(&rule, name);
	buf_add_text(&rule, ":udp:53");
	audit_learn(policyd, buf_text(&rule));
}

/* A name opens only a public address that is pinned to it; anything else goes by address. */
static void learn_flow(struct policyd *policyd, const struct flow_question *flow)
{
	struct destination to = group_classify(site_now(policyd), &flow->to.addr);
	const struct hostname *name = likely_name(flow);
	bool ipv4 = addr_is_ipv4(&flow->to.addr);
	AUTO_BUF struct buf rule = { 0 };

	if (to.gateway)
		buf_add_text(&rule, "allow@host");
	else if (name && to.group == GROUP_PUBLIC &&
		 pins_have(policyd->pins, &flow->to.addr, name, now_ms()))
		add_name_target(&rule, name);
	else
		buf_printf(&rule, ipv4 ? "allow@%s" : "allow@[%s]", addr_text(&flow->to.addr).text);
	if (flow->protocol == PROTOCOL__ICMP)
		buf_add_text(&rule, ipv4 ? ":icmpv4" : ":icmpv6");
	else
		buf_printf(&rule, ":%s:%u", protocol_name(flow->protocol), flow->to.port);
	audit_learn(policyd, buf_text(&rule));
}

static void count_denial(struct policyd *policyd, const struct flow_question *flow,
			 const struct decision *decision)
{
	const struct hostname *name = likely_name(flow);
	AUTO_BUF struct buf target = { 0 };
	AUTO_BUF struct buf fix = { 0 };

	buf_printf(&target, "%s%s://", flow->ingress ? "inbound " : "",
		   protocol_name(flow->protocol));
	buf_printf(&target, name || addr_is_ipv4(&flow->to.addr) ? "%s" : "[%s]",
		   name ? name->text : addr_text(&flow->to.addr).text);
	if (flow->protocol != PROTOCOL__ICMP)
		buf_printf(&target, ":%u", flow->to.port);
	policy_fix_flow(site_now(policyd), flow, decision, &fix);
	audit_denial(policyd, buf_text(&target), buf_text(&fix));
}

/* Leaves out the port that differs each time, so that repeats of a denial fold. */
static void add_destination(struct fields *fields, const struct grant *grant)
{
	bool inbound = grant->kind == GRANT_INBOUND;

	fields_text(fields, "direction", inbound ? "ingress" : "egress");
	fields_text(fields, "protocol", protocol_name(grant->protocol));
	fields_text(fields, "address", addr_text(&grant->to.addr).text);
	if (grant->protocol != PROTOCOL__ICMP)
		fields_number(fields, inbound ? "guest_port" : "port",
			      inbound ? grant->guest_port : grant->to.port);
	if (grant->name)
		fields_text(fields, "name", grant->name->text);
}

void record_flow_fields(struct fields *fields, const struct grant *grant)
{
	add_destination(fields, grant);
	if (grant->kind == GRANT_INBOUND)
		fields_number(fields, "port", grant->to.port);
	else if (grant->guest_port)
		fields_number(fields, "guest_port", grant->guest_port);
}

void record_verdict(const struct grant *grant, const struct decision *decision, bool revoked)
{
	struct policyd *policyd = grant->policyd;
	struct fields *fields = audit_begin_decision(policyd, "flow", decision);
	struct flow_question flow = grant_question(grant);

	if (decision->verdict == VERDICT_DENY) {
		add_destination(fields, grant);
		fields_flag(fields, "revoked", revoked);
		count_denial(policyd, &flow, decision);
		audit_end_folded(policyd, 0);
		return;
	}
	record_flow_fields(fields, grant);
	if (policy_settings(policyd->policy)->learn && grant->kind == GRANT_FLOW &&
	    !decision->no_dial)
		learn_flow(policyd, &flow);
	audit_end(policyd, 0);
}

void record_overflow(struct policyd *policyd, Protocol protocol, const struct endpoint *to,
		     size_t max)
{
	AUTO(free)
	char *reason = xasprintf("flows exceed the maximum: got %zu, max %zu",
				 grants_flow_count(policyd) + 1, max);
	struct fields *fields = audit_begin(policyd, "flow", "deny");

	fields_text(fields, "rule", "max_connections");
	fields_text(fields, "reason", reason);
	fields_text(fields, "protocol", protocol_name(protocol));
	fields_endpoint(fields, to);
	audit_denial(policyd, "connections past max_connections", "");
	audit_end_folded(policyd, 0);
}

void record_close(struct grant *grant)
{
	if (grant->verdict == VERDICT_DENY || grant->service != SERVICE_NONE)
		return;
	struct fields *fields = audit_begin(grant->policyd, "flow", "closed");

	record_flow_fields(fields, grant);
	if (grant->error)
		fields_text(fields, "error", strerror(-grant->error));
	fields_flag(fields, "reset", grant->revoked);
	fields_number(fields, "bytes_sent", grant->bytes_sent);
	fields_number(fields, "bytes_received", grant->bytes_received);
	fields_number(fields, "duration_ms", now_ms() - grant->opened);
	audit_end(grant->policyd, 0);
}
