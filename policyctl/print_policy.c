/* A Policy for people. Its text may come from another user, so it is printed inert. */
#include "common/document/text.h"
#include "policyctl/load.h"
#include "policyctl/policyctl.h"

#define RULE_COLUMN 56

static void print_line(FILE *out, struct buf *line, const char *origin)
{
	if (origin)
		buf_printf(line, "%*s  # %s", MAX(RULE_COLUMN - (int)line->len, 0), "", origin);
	make_inert((char *)buf_text(line));
	fprintf(out, "  %s\n", buf_text(line));
	line->len = 0;
}

static void add_apex(struct buf *line, const HostPattern *pattern)
{
	if (pattern && pattern->kind == HOST_PATTERN__KIND__SUFFIX)
		buf_printf(line, " (including %s)", pattern->name);
	if (pattern && pattern->kind == HOST_PATTERN__KIND__CHILDREN)
		buf_printf(line, " (excluding %s)", pattern->name);
}

static void add_patterns(struct buf *line, const char *label, HostPattern *const *patterns,
			 size_t count)
{
	for (size_t i = 0; i < count; i++) {
		buf_add_text(line, i ? ", " : label);
		pattern_text(line, patterns[i]);
		add_apex(line, patterns[i]);
	}
}

static void print_rules(FILE *out, const Policy *policy, Rule__Stage stage, const char *title)
{
	AUTO_BUF struct buf line = { 0 };

	for (size_t i = 0, shown = 0; i < policy->n_rules; i++) {
		const Rule *rule = policy->rules[i];

		if (rule->stage != stage)
			continue;
		if (!shown++)
			fprintf(out, "%s:\n", title);
		rule_text(&line, rule);
		add_apex(&line, rule->target->name);
		print_line(out, &line, rule->origin);
	}
}

static void print_request_rule(FILE *out, const RequestRule *rule)
{
	AUTO_BUF struct buf line = { 0 };

	buf_printf(&line, "%s: %s", rule->name, rule->allow ? "allow" : "deny");
	for (size_t i = 0; i < rule->n_methods; i++)
		buf_printf(&line, "%s%s", i ? "," : " ", rule->methods[i]);
	if (rule->http != rule->https)
		buf_add_text(&line, rule->https ? " https" : " http");
	add_patterns(&line, " sni ", &rule->sni, rule->sni != NULL);
	if (rule->host) {
		buf_add_text(&line, " host ");
		target_text(&line, rule->host);
		add_apex(&line, rule->host->name);
	}
	if (rule->port)
		buf_printf(&line, " port %u", rule->port);
	if (*rule->path)
		buf_printf(&line, " path %s%s", rule->path, rule->exact_path ? "" : "*");
	for (size_t i = 0; i < rule->n_inject; i++)
		buf_printf(&line, ", sets %s from %s", rule->inject[i]->header,
			   rule->inject[i]->secret);
	print_line(out, &line, rule->origin);
}

static void print_secret(FILE *out, const Secret *secret)
{
	static const char *const actions[] = { "block-and-log", "block", "block-and-terminate" };
	AUTO_BUF struct buf line = { 0 };

	buf_add_text(&line, secret->name);
	add_patterns(&line, " for ", secret->hosts, secret->n_hosts);
	buf_printf(&line, "; in%s%s%s%s%s; elsewhere %s", secret->headers ? " headers" : "",
		   secret->basic_auth ? " basic_auth" : "",
		   secret->query_params ? " query_params" : "", secret->body ? " body" : "",
		   secret->require_tls_identity ? "" : ", unverified too",
		   actions[(unsigned)secret->on_violation % COUNT(actions)]);
	add_patterns(&line, ", but passes to ", secret->passthrough, secret->n_passthrough);
	print_line(out, &line, NULL);
}

static void print_dns(FILE *out, const DnsSettings *dns)
{
	AUTO_BUF struct buf line = { 0 };
	struct endpoint server;

	buf_add_text(&line, dns->n_nameservers ? "dns:" : "dns: the host's resolvers");
	for (size_t i = 0; i < dns->n_nameservers; i++)
		if (!endpoint_from_wire(dns->nameservers[i]->address, dns->nameservers[i]->port,
					&server))
			buf_printf(&line, " %s", endpoint_text(&server).text);
	buf_printf(&line, "; rebind protection %s", dns->rebind_protection ? "on" : "off");
	add_patterns(&line, "; may be private: ", dns->allow_private, dns->n_allow_private);
	print_line(out, &line, NULL);
}

static void print_tls(FILE *out, const Policy *policy)
{
	const TlsSettings *tls = policy->tls;
	AUTO_BUF struct buf line = { 0 };

	buf_add_text(&line, "tls: decrypted under request rules");
	for (size_t i = 0; i < tls->n_intercepted_ports && (tls->enabled || policy->n_secrets); i++)
		buf_printf(&line, "%s%u", i ? ", " : " and on port ", tls->intercepted_ports[i]);
	add_patterns(&line, "; bypass ", tls->bypass, tls->n_bypass);
	if (!tls->verify_upstream)
		buf_add_text(&line, "; origins are not verified");
	for (size_t i = 0; i < tls->n_scoped_verify; i++)
		add_patterns(&line,
			     tls->scoped_verify[i]->verify ? "; verifies " : "; does not verify ",
			     &tls->scoped_verify[i]->pattern, 1);
	for (size_t i = 0; i < tls->n_scoped_roots; i++)
		add_patterns(&line, "; own roots for ", &tls->scoped_roots[i]->pattern, 1);
	print_line(out, &line, NULL);
}

static void print_bucket(FILE *out, const char *direction, const char *unit,
			 const TokenBucket *bucket)
{
	if (bucket)
		fprintf(out, "  %s: %ju %s in %ju ms\n", direction, (uintmax_t)bucket->size, unit,
			(uintmax_t)bucket->refill_time_ms);
}

static void print_limit(FILE *out, const char *direction, const RateLimit *limit)
{
	if (!limit)
		return;
	print_bucket(out, direction, "bytes", limit->bandwidth);
	print_bucket(out, direction, "packets", limit->ops);
}

void print_policy(FILE *out, const Policy *policy)
{
	print_rules(out, policy, RULE__STAGE__ORDERED, "rules");
	if (policy->n_request_rules)
		fputs("request rules:\n", out);
	for (size_t i = 0; i < policy->n_request_rules; i++)
		print_request_rule(out, policy->request_rules[i]);
	print_rules(out, policy, RULE__STAGE__LISTED, "lists");
	print_rules(out, policy, RULE__STAGE__DEFAULT, "default");
	if (policy->n_secrets)
		fputs("secrets:\n", out);
	for (size_t i = 0; i < policy->n_secrets; i++)
		print_secret(out, policy->secrets[i]);
	fprintf(out, "settings:\n  mode: %s\n", policy->learn ? "learn" : "enforce");
	print_dns(out, policy->dns);
	print_tls(out, policy);
	if (policy->max_connections)
		fprintf(out, "  connections: at most %u\n", policy->max_connections);
	print_limit(out, "egress", policy->egress_limit);
	print_limit(out, "ingress", policy->ingress_limit);
}
