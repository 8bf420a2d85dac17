/* Every key of a policy document. docs/policy.schema.json says the same, and a test holds it to
 * that. */
#include "common/document/shape.h"

/* clang-format off */
#define SHAPE(...) (&(const struct shape){ __VA_ARGS__ })
#define KEYS(...) .keys = (const struct key[]){ __VA_ARGS__, { 0 } }
#define WORDS(...) .words = (const char *const[]){ __VA_ARGS__, NULL }
#define OBJECT(...) SHAPE(KEYS(__VA_ARGS__))
#define LIST(shape, most) SHAPE(.items = (shape), .max_items = (most))
#define NUMBER(least, most) SHAPE(.integer = true, .min = (least), .max = (most))
#define KEY(text, ...) { .name = (text), .shape = __VA_ARGS__ }

#define REQUIRED .required = true
#define SHORT_LIST_MAX 64
#define BUCKET_MAX (1LL << 40)

static const struct shape flag = { .expected = "true or false", .boolean = true };
static const struct shape text = { .expected = "a string", .text = true };
static const struct shape verbatim = { .expected = "a string", .verbatim = true };
static const struct shape port = { .integer = true, .min = 1, .max = UINT16_MAX };
static const struct shape action = { WORDS("allow", "deny") };
static const struct shape names = { .items = &text, .max_items = LIST_ENTRIES_MAX };

static const struct shape rule = {
	.expected = "a token such as \"allow@example.com\", or an object",
	.text = true,
	KEYS(KEY("direction", SHAPE(WORDS("egress", "ingress", "any"))),
	     KEY("destination", SHAPE(
		.expected = "\"any\", or an object with one of cidr, domain, domain_suffix, group",
		WORDS("any"),
		.one_key = true,
		KEYS(KEY("cidr", &text),
		     KEY("domain", &text),
		     KEY("domain_suffix", &text),
		     KEY("group", SHAPE(WORDS("public", "private", "loopback", "link_local",
					      "metadata", "multicast", "host"))))), REQUIRED),
	     KEY("protocols", LIST(SHAPE(WORDS("tcp", "udp", "icmpv4", "icmpv6")), SHORT_LIST_MAX)),
	     KEY("ports", LIST(OBJECT(KEY("start", NUMBER(0, UINT16_MAX), REQUIRED),
				      KEY("end", NUMBER(0, UINT16_MAX), REQUIRED)), 0)),
	     KEY("action", &action, REQUIRED)),
};

static const struct shape source_kind = { WORDS("env", "file") };

static const struct shape injection = {
	KEYS(KEY("header", &text, REQUIRED),
	     KEY("secret", SHAPE(
		.expected = "a value, a source or {\"ref\": VARIABLE}",
		.verbatim = true,
		KEYS(KEY("ref", &text),
		     KEY("kind", &source_kind),
		     KEY("var", &text),
		     KEY("path", &text))), REQUIRED),
	     KEY("format", &text)),
};

static const struct shape request_rule = {
	KEYS(KEY("name", &text),
	     KEY("match", OBJECT(
		KEY("scheme", SHAPE(WORDS("http", "https"))),
		KEY("sni", &text),
		KEY("host", &text),
		KEY("port", &port),
		KEY("method", LIST(&text, SHORT_LIST_MAX)),
		KEY("path", &text))),
	     KEY("action", OBJECT(
		KEY("allow", &flag, REQUIRED),
		KEY("audit", SHAPE(WORDS("none", "metadata", "full"))),
		KEY("inject", LIST(&injection, SHORT_LIST_MAX))), REQUIRED)),
};

static const struct shape request_rules = {
	.expected = "a list of rules, or a map from hosts to transforms",
	.items = &request_rule,
	.max_items = REQUEST_RULES_MAX,
	.values = LIST(OBJECT(KEY("transform", OBJECT(KEY("headers", SHAPE(.values = &verbatim))))),
		       SHORT_LIST_MAX),
};

static const struct shape dns = {
	KEYS(KEY("nameservers", LIST(&text, NAMESERVERS_MAX)),
	     KEY("rebind_protection", &flag),
	     KEY("query_timeout_ms", NUMBER(1, 600000)),
	     KEY("allow_private", &names)),
};

static const struct shape tls = {
	KEYS(KEY("enabled", &flag),
	     KEY("intercepted_ports", LIST(&port, UINT16_MAX)),
	     KEY("bypass", &names),
	     KEY("verify_upstream", &flag),
	     KEY("block_quic_on_intercept", &flag),
	     KEY("upstream_ca_cert", LIST(&verbatim, SHORT_LIST_MAX)),
	     KEY("scoped_upstream_ca_cert", LIST(OBJECT(KEY("pattern", &text, REQUIRED),
							KEY("path", &verbatim, REQUIRED)),
						 SECRETS_MAX),
		 .alias = "scoped_upstream_ca_certs"),
	     KEY("scoped_verify_upstream", LIST(OBJECT(KEY("pattern", &text, REQUIRED),
						       KEY("verify", &flag, REQUIRED)),
						SECRETS_MAX)),
	     KEY("intercept_ca", OBJECT(KEY("cert_path", &text), KEY("key_path", &text)),
		 .alias = "ca"),
	     KEY("cache", OBJECT(KEY("capacity", NUMBER(1, 1000000)),
				 KEY("validity_hours", NUMBER(1, 87600))))),
};

static const struct shape hosts = {
	.items = SHAPE(.expected = "a name, *.name, \"any\", or an object with one of exact, wildcard",
		       .text = true,
		       .one_key = true,
		       KEYS(KEY("exact", &text, .alias = "Exact"),
			    KEY("wildcard", &text, .alias = "Wildcard"))),
	.max_items = SECRET_HOSTS_MAX,
};

static const struct shape on_violation = {
	.expected = "block, block-and-log, block-and-terminate or {\"passthrough\": [HOST]}",
	WORDS("block", "block-and-log", "block-and-terminate"),
	KEYS(KEY("passthrough", &hosts, REQUIRED, .alias = "Passthrough")),
};

static const struct shape secret = {
	KEYS(KEY("env_var", &text, REQUIRED),
	     KEY("value", &verbatim),
	     KEY("source", OBJECT(KEY("kind", &source_kind, REQUIRED),
				  KEY("var", &text),
				  KEY("path", &text))),
	     KEY("ref", &text),
	     KEY("placeholder", &text),
	     KEY("allowed_hosts", &hosts, REQUIRED),
	     KEY("injection", OBJECT(
		KEY("headers", SHAPE(.expected = "true, false or a list of names", .boolean = true,
				     .items = &text, .max_items = SHORT_LIST_MAX)),
		KEY("basic_auth", &flag),
		KEY("query_params", &flag),
		KEY("body", &flag))),
	     KEY("on_violation", &on_violation),
	     KEY("require_tls_identity", &flag)),
};

static const struct shape secrets = {
	.expected = "a list, or an object with secrets and on_violation",
	.items = &secret,
	.max_items = SECRETS_MAX,
	KEYS(KEY("secrets", LIST(&secret, SECRETS_MAX)), KEY("on_violation", &on_violation)),
};

static const struct shape published_port = {
	KEYS(KEY("host_port", &port, REQUIRED),
	     KEY("guest_port", &port, REQUIRED),
	     KEY("protocol", SHAPE(WORDS("tcp", "udp"))),
	     KEY("host_bind", &text)),
};

static const struct shape interface = {
	KEYS(KEY("mac", SHAPE(.expected = "a string such as \"02:00:00:00:00:01\", or six numbers",
			      .text = true, .items = NUMBER(0, UINT8_MAX))),
	     KEY("mtu", NUMBER(MTU_MIN, MTU_MAX)),
	     KEY("ipv4_address", &text),
	     KEY("ipv4_pool", &text),
	     KEY("ipv6_address", &text),
	     KEY("ipv6_pool", &text)),
};

static const struct shape bucket = {
	KEYS(KEY("size", NUMBER(1, BUCKET_MAX), REQUIRED),
	     KEY("refill_time_ms", NUMBER(1, BUCKET_MAX), REQUIRED),
	     KEY("one_time_burst", NUMBER(0, BUCKET_MAX))),
};

static const struct shape rate_limit = { KEYS(KEY("bandwidth", &bucket), KEY("ops", &bucket)) };

const struct shape policy_shape = {
	KEYS(KEY("policy", OBJECT(KEY("default_egress", &action),
				  KEY("default_ingress", &action),
				  KEY("rules", LIST(&rule, LIST_ENTRIES_MAX)))),
	     KEY("allow_internet_access", &flag),
	     KEY("allow_out", LIST(&text, 0)),
	     KEY("deny_out", LIST(&text, 0)),
	     KEY("rules", &request_rules),
	     KEY("allow_public_traffic", &flag),
	     KEY("dns", &dns),
	     KEY("tls", &tls),
	     KEY("secrets", &secrets),
	     KEY("ports", LIST(&published_port, PUBLISHED_PORTS_MAX)),
	     KEY("interface", &interface),
	     KEY("enabled", &flag),
	     KEY("max_connections", NUMBER(1, UINT32_MAX)),
	     KEY("trust_host_cas", &flag),
	     KEY("rate_limiter", OBJECT(KEY("egress", &rate_limit), KEY("ingress", &rate_limit))),
	     KEY("mode", SHAPE(WORDS("enforce", "learn"))),
	     KEY("overrides", &names),
	     KEY("net_rules", &names),
	     KEY("net_profiles", LIST(SHAPE(WORDS("public", "private", "host", "all", "none")),
				      SHORT_LIST_MAX)),
	     KEY("network", &policy_shape),
	     KEY("$schema", &text),
	     KEY("template", NULL),
	     KEY("mask_request_host", NULL)),
};
/* clang-format on */
