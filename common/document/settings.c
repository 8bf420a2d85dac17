/* The keys that are not rules: dns, tls, ports and the limits. */
#include "common/document/build.h"

#define DNS_PORT 53
#define HTTPS_PORT 443
#define QUERY_TIMEOUT_MS_DEFAULT 5000
#define LEAF_CACHE_DEFAULT 1000
#define LEAF_HOURS_DEFAULT 24

static json_int_t number_of(struct document *doc, const char *path, json_int_t otherwise)
{
	const json_t *value = document_find(doc, path).value;

	return value ? json_integer_value(value) : otherwise;
}

static HostPattern *pattern_at(const struct cursor *at)
{
	return parse_pattern(at->doc, at->place,
			     text_at(at->value, "pattern", json_string_value(at->value)),
			     HOST_PATTERN__KIND__SUFFIX);
}

bool nameserver_name(const char *text, struct hostname *name, uint16_t *port)
{
	const char *colon = port_colon(text);
	uint64_t number = DNS_PORT;

	if (colon && (number_parse(colon + 1, UINT16_MAX, &number) || !number))
		return false;
	*port = number;
	return hostname_parse(reader_of(text, colon ? (size_t)(colon - text) : strlen(text)),
			      name) == 0;
}

static void add_nameserver(const struct cursor *at, DnsSettings *dns)
{
	const char *text = json_string_value(at->value);
	struct endpoint server;
	struct hostname name;

	if (endpoint_parse(text, DNS_PORT, &server) == 0) {
		Endpoint *endpoint = MESSAGE(at->doc, endpoint);

		endpoint->address = document_bytes(at->doc, &server.addr, sizeof(server.addr));
		endpoint->port = server.port;
		APPEND(at->doc, dns, nameservers, endpoint);
	} else if (!nameserver_name(text, &name, &server.port)) {
		document_fail(at->doc, "%s: %s is not ADDRESS, NAME, or either with :PORT",
			      at->place, document_quote(at->doc, text));
	}
}

static DnsSettings *build_dns(struct document *doc)
{
	DnsSettings *dns = MESSAGE(doc, dns_settings);

	dns->query_timeout_ms = number_of(doc, "dns.query_timeout_ms", QUERY_TIMEOUT_MS_DEFAULT);
	dns->rebind_protection = document_bool(doc, "dns.rebind_protection", true);
	DOCUMENT_FOREACH(at, doc, "dns.nameservers")
	add_nameserver(&at, dns);
	DOCUMENT_FOREACH(at, doc, "dns.allow_private")
	APPEND(doc, dns, allow_private, pattern_at(&at));
	return dns;
}

static void add_trust(struct document *doc, TlsSettings *tls)
{
	AUTO_BUF struct buf roots = { 0 };

	DOCUMENT_FOREACH(at, doc, "tls.upstream_ca_cert")
	if (is_pem(json_string_value(at.value)))
		buf_add_text(&roots, json_string_value(at.value));
	tls->upstream_roots = document_bytes(doc, roots.data, roots.len);
	DOCUMENT_FOREACH(at, doc, "tls.scoped_upstream_ca_cert")
	{
		ScopedRoots *scope = MESSAGE(doc, scoped_roots);
		const char *pem = text_at(at.value, "path", "");

		scope->pattern = pattern_at(&at);
		scope->pem = document_bytes(doc, pem, is_pem(pem) ? strlen(pem) : 0);
		APPEND(doc, tls, scoped_roots, scope);
	}
	DOCUMENT_FOREACH(at, doc, "tls.scoped_verify_upstream")
	{
		ScopedVerify *scope = MESSAGE(doc, scoped_verify);

		scope->pattern = pattern_at(&at);
		scope->verify = bool_at(at.value, "verify", true);
		APPEND(doc, tls, scoped_verify, scope);
	}
}

static TlsSettings *build_tls(struct document *doc)
{
	TlsSettings *tls = MESSAGE(doc, tls_settings);
	struct cursor cert = document_find(doc, "tls.intercept_ca.cert_path");
	struct cursor key = document_find(doc, "tls.intercept_ca.key_path");
	struct cursor ports = document_find(doc, "tls.intercepted_ports");

	if (cert.layer != key.layer)
		document_fail(doc, "%s: give cert_path and key_path together",
			      cert.layer < key.layer ? cert.place : key.place);
	tls->enabled = document_bool(doc, "tls.enabled", false);
	tls->verify_upstream = document_bool(doc, "tls.verify_upstream", true);
	tls->block_quic_on_intercept = document_bool(doc, "tls.block_quic_on_intercept", true);
	tls->cache_capacity = number_of(doc, "tls.cache.capacity", LEAF_CACHE_DEFAULT);
	tls->validity_hours = number_of(doc, "tls.cache.validity_hours", LEAF_HOURS_DEFAULT);
	if (!ports.value)
		APPEND(doc, tls, intercepted_ports, HTTPS_PORT);
	for (size_t i = 0; i < json_array_size(ports.value); i++)
		APPEND(doc, tls, intercepted_ports,
		       json_integer_value(json_array_get(ports.value, i)));
	DOCUMENT_FOREACH(at, doc, "tls.bypass")
	APPEND(doc, tls, bypass, pattern_at(&at));
	add_trust(doc, tls);
	return tls;
}

static void add_port(const struct cursor *at, Policy *policy)
{
	PublishedPort *port = MESSAGE(at->doc, published_port);
	const char *bind = text_at(at->value, "host_bind", "127.0.0.1");
	struct endpoint host;

	if (endpoint_parse(bind, 0, &host) || host.port)
		document_fail(at->doc, "%s: %s is not an address to bind", at->place,
			      document_quote(at->doc, bind));
	port->protocol =
		json_is_word(json_at(at->value, "protocol"), "udp") ? PROTOCOL__UDP : PROTOCOL__TCP;
	port->host_address = document_bytes(at->doc, &host.addr, sizeof(host.addr));
	port->host_port = json_integer_value(json_at(at->value, "host_port"));
	port->guest_port = json_integer_value(json_at(at->value, "guest_port"));
	for (size_t i = 0; i < policy->n_ports; i++) {
		const PublishedPort *other = policy->ports[i];

		if (other->protocol != port->protocol || other->host_port != port->host_port ||
		    memcmp(other->host_address.data, &host.addr, sizeof(host.addr)) != 0)
			continue;
		if (other->guest_port != port->guest_port)
			document_fail(at->doc,
				      "%s: port %u of the host is published twice; keep one",
				      at->place, port->host_port);
		return;
	}
	APPEND(at->doc, policy, ports, port);
}

static TokenBucket *build_bucket(struct document *doc, const char *direction, const char *kind)
{
	const json_t *json =
		document_find(doc, document_printf(doc, "rate_limiter.%s.%s", direction, kind))
			.value;

	if (!json)
		return NULL;
	TokenBucket *bucket = MESSAGE(doc, token_bucket);
	bucket->size = json_integer_value(json_at(json, "size"));
	bucket->refill_time_ms = json_integer_value(json_at(json, "refill_time_ms"));
	bucket->one_time_burst = json_integer_value(json_at(json, "one_time_burst"));
	return bucket;
}

static RateLimit *build_limit(struct document *doc, const char *direction)
{
	RateLimit *limit = MESSAGE(doc, rate_limit);

	limit->bandwidth = build_bucket(doc, direction, "bandwidth");
	limit->ops = build_bucket(doc, direction, "ops");
	return limit->bandwidth || limit->ops ? limit : NULL;
}

void build_settings(struct document *doc, Policy *policy)
{
	policy->dns = build_dns(doc);
	policy->tls = build_tls(doc);
	DOCUMENT_FOREACH(at, doc, "ports")
	add_port(&at, policy);
	document_within(doc, "ports", "entries", policy->n_ports, PUBLISHED_PORTS_MAX);
	policy->max_connections = number_of(doc, "max_connections", 0);
	policy->egress_limit = build_limit(doc, "egress");
	policy->ingress_limit = build_limit(doc, "ingress");
	policy->trust_host_cas = document_bool(doc, "trust_host_cas", false);
	policy->learn = json_is_word(document_find(doc, "mode").value, "learn");
}
