/* Checks a Policy message. Distrusts it: any user who may add a sandbox can write one by hand. */
#include "common/policy/ruleset.h"

#define ALL_VALID(message, field, is_valid)                                                        \
	({                                                                                         \
		size_t valid_ = 0;                                                                 \
		while (valid_ < (message)->n_##field && is_valid((message)->field[valid_]))        \
			valid_++;                                                                  \
		valid_ == (message)->n_##field;                                                    \
	})

static bool is_port(uint32_t port)
{
	return port <= UINT16_MAX;
}

static bool is_address(ProtobufCBinaryData address)
{
	return address.len == sizeof(struct addr);
}

static bool is_audit_level(AuditLevel level)
{
	return (unsigned)level <= AUDIT_LEVEL__FULL;
}

static bool is_pattern(const HostPattern *pattern)
{
	struct hostname name;

	if (!pattern || pattern->kind == HOST_PATTERN__KIND__ANY)
		return pattern != NULL;
	return (unsigned)pattern->kind < HOST_PATTERN__KIND__ANY &&
	       hostname_parse(reader_of_text(pattern->name), &name) == 0 &&
	       strcmp(name.text, pattern->name) == 0;
}

static bool is_target(const Target *target)
{
	switch (target->kind) {
	case TARGET__KIND__ANYWHERE:
	case TARGET__KIND__LOOKUPS:
		return true;
	case TARGET__KIND__GROUP:
		return (unsigned)target->group <= TARGET__GROUP__HOST;
	case TARGET__KIND__CIDR:
		return is_address(target->address) && target->bits <= ADDR_BITS;
	case TARGET__KIND__NAME:
		return is_pattern(target->name);
	default:
		return false;
	}
}

static bool is_rule(const Rule *rule)
{
	for (size_t i = 0; i < rule->n_ports; i += 2)
		if (i + 1 == rule->n_ports || rule->ports[i] > rule->ports[i + 1])
			return false;
	return rule->target && is_target(rule->target) && ALL_VALID(rule, ports, is_port) &&
	       (unsigned)rule->stage <= RULE__STAGE__DEFAULT &&
	       (unsigned)rule->direction <= RULE__DIRECTION__BOTH;
}

static bool is_request_rule(const RequestRule *rule)
{
	const Target *host = rule->host;

	if (host && (!is_target(host) ||
		     (host->kind != TARGET__KIND__CIDR && host->kind != TARGET__KIND__NAME)))
		return false;
	return (!rule->sni || is_pattern(rule->sni)) && is_port(rule->port) &&
	       is_audit_level(rule->audit);
}

static bool is_endpoint(const Endpoint *endpoint)
{
	return is_address(endpoint->address) && is_port(endpoint->port);
}

static bool is_scoped_roots(const ScopedRoots *scope)
{
	return is_pattern(scope->pattern);
}

static bool is_scoped_verify(const ScopedVerify *scope)
{
	return is_pattern(scope->pattern);
}

static bool is_secret(const Secret *secret)
{
	return *secret->name && *secret->placeholder && ALL_VALID(secret, hosts, is_pattern) &&
	       ALL_VALID(secret, passthrough, is_pattern) &&
	       (unsigned)secret->on_violation <= SECRET__ACTION__BLOCK_AND_TERMINATE;
}

static bool is_published_port(const PublishedPort *port)
{
	return (unsigned)port->protocol <= PROTOCOL__UDP && is_address(port->host_address) &&
	       is_port(port->host_port) && is_port(port->guest_port);
}

static bool is_dns(const DnsSettings *dns)
{
	return dns && ALL_VALID(dns, nameservers, is_endpoint) &&
	       ALL_VALID(dns, allow_private, is_pattern);
}

static bool is_tls(const TlsSettings *tls)
{
	return tls && ALL_VALID(tls, intercepted_ports, is_port) &&
	       ALL_VALID(tls, bypass, is_pattern) &&
	       ALL_VALID(tls, scoped_roots, is_scoped_roots) &&
	       ALL_VALID(tls, scoped_verify, is_scoped_verify);
}

bool policy_is_valid(const Policy *policy)
{
	return is_dns(policy->dns) && is_tls(policy->tls) && ALL_VALID(policy, rules, is_rule) &&
	       ALL_VALID(policy, request_rules, is_request_rule) &&
	       ALL_VALID(policy, secrets, is_secret) &&
	       ALL_VALID(policy, ports, is_published_port) && is_audit_level(policy->least_audit);
}
