/* Request rules. */
#include <ctype.h>
#include <strings.h>

#include "common/document/build.h"

#define SECRET_MARKER "${SECRET}"
#define RULE_NAME_MAX 300
#define RULE_TEXT_MAX 4096

/* These frame or route the request, so the proxy sets them. */
static bool is_proxys_header(const char *header)
{
	static const char *const headers[] = { "host",
					       "content-length",
					       "connection",
					       "transfer-encoding",
					       "keep-alive",
					       "te",
					       "trailer",
					       "upgrade",
					       "proxy-connection",
					       "expect",
					       "accept-encoding" };

	for (size_t i = 0; i < COUNT(headers); i++)
		if (strcasecmp(header, headers[i]) == 0)
			return true;
	return false;
}

static Injection *parse_injection(struct document *doc, const char *place, const json_t *json)
{
	Injection *inject = MESSAGE(doc, injection);

	inject->header = text_at(json, "header", "");
	inject->format = text_at(json, "format", SECRET_MARKER);
	inject->secret = text_at(json, "secret.ref", "");
	if (!is_http_token(inject->header))
		document_fail(doc, "%s.header: %s is not the name of a header", place,
			      document_quote(doc, inject->header));
	if (is_proxys_header(inject->header))
		document_fail(doc, "%s.header: %s belongs to the connection, and cannot be set",
			      place, inject->header);
	if (!strstr(inject->format, SECRET_MARKER))
		document_fail(doc,
			      "%s.format lacks " SECRET_MARKER ", as in \"Bearer " SECRET_MARKER
			      "\"",
			      place);
	document_within(doc, place, "bytes", strlen(inject->header) + strlen(inject->format),
			RULE_TEXT_MAX);
	return inject;
}

static void take_action(const struct cursor *at, RequestRule *rule)
{
	struct document *doc = at->doc;
	const json_t *audit = json_at(at->value, "action.audit");
	json_t *item;
	size_t i;

	rule->allow = bool_at(at->value, "action.allow", false);
	rule->audit = audit_level_of(audit, AUDIT_LEVEL__METADATA);
	json_array_foreach(json_at(at->value, "action.inject"), i, item) {
		const char *place = document_printf(doc, "%s.action.inject[%zu]", at->place, i);

		APPEND(doc, rule, inject, parse_injection(doc, place, item));
		for (size_t j = 0; j < i; j++)
			if (strcasecmp(rule->inject[j]->header, rule->inject[i]->header) == 0)
				document_fail(doc, "%s: the rule sets %s twice; keep one", place,
					      rule->inject[i]->header);
	}
}

AuditLevel audit_level_of(const json_t *word, AuditLevel otherwise)
{
	if (json_is_word(word, "none"))
		return AUDIT_LEVEL__NONE;
	if (json_is_word(word, "full"))
		return AUDIT_LEVEL__FULL;
	return word ? AUDIT_LEVEL__METADATA : otherwise;
}

static void take_host(const struct cursor *at, RequestRule *rule, const char *text)
{
	struct document *doc = at->doc;
	const char *place = document_printf(doc, "%s.match.host", at->place);
	char *host = document_copy(doc, text), *colon = port_colon(host);
	uint64_t port;

	if (colon && number_parse(colon + 1, UINT16_MAX, &port) == 0 && port) {
		if (rule->port && rule->port != port)
			document_fail(doc, "%s: its port differs from match.port; keep one", place);
		rule->port = port;
		*colon = '\0';
	}
	rule->host = parse_host(doc, place, host, HOST_PATTERN__KIND__CHILDREN);
}

static void take_methods(const struct cursor *at, RequestRule *rule)
{
	json_t *item;
	size_t i;

	json_array_foreach(json_at(at->value, "match.method"), i, item) {
		char *method = document_copy(at->doc, json_string_value(item));

		if (!is_http_token(method) || strchr(method, '*'))
			document_fail(at->doc,
				      "%s.match.method[%zu]: %s is not a method; leave the key out "
				      "to match all",
				      at->place, i, document_quote(at->doc, method));
		for (char *c = method; *c; c++)
			*c = toupper((uint8_t)*c);
		APPEND(at->doc, rule, methods, method);
	}
}

static void take_path(const struct cursor *at, RequestRule *rule, const char *text)
{
	size_t len = strlen(text);

	document_within(at->doc, at->place, "bytes of path", len, RULE_TEXT_MAX);
	rule->exact_path = !len || text[len - 1] != '*';
	rule->path = arena_copy(&at->doc->arena, reader_of(text, len - !rule->exact_path));
}

static RequestRule *parse_request_rule(const struct cursor *at)
{
	struct document *doc = at->doc;
	const json_t *match = json_at(at->value, "match"), *scheme = json_at(match, "scheme");
	const char *sni = text_at(match, "sni", NULL), *host = text_at(match, "host", NULL);
	RequestRule *rule = MESSAGE(doc, request_rule);

	rule->name = text_at(at->value, "name", "");
	if (!*rule->name)
		rule->name = document_printf(doc, "rules[%zu]", at->index);
	document_within(doc, at->place, "bytes of name", strlen(rule->name), RULE_NAME_MAX);
	rule->origin = document_copy(doc, at->place);
	rule->layer = at->layer;
	rule->http = !sni && !json_is_word(scheme, "https");
	rule->https = !json_is_word(scheme, "http");
	rule->port = json_integer_value(json_at(match, "port"));
	if (sni)
		rule->sni = parse_pattern(doc, document_printf(doc, "%s.match.sni", at->place), sni,
					  HOST_PATTERN__KIND__CHILDREN);
	if (host)
		take_host(at, rule, host);
	take_methods(at, rule);
	take_path(at, rule, text_at(match, "path", "*"));
	take_action(at, rule);
	return rule;
}

void build_request_rules(struct document *doc, Policy *policy)
{
	DOCUMENT_FOREACH(at, doc, "rules")
	APPEND(doc, policy, request_rules, parse_request_rule(&at));
	document_within(doc, document_find(doc, "rules").place, "entries", policy->n_request_rules,
			REQUEST_RULES_MAX);
}
