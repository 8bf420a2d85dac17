/* One ordered rule, from a token or from an object. */
#include <ctype.h>

#include "common/document/build.h"
#include "common/document/text.h"
#include "common/policy/group.h"

#define TOKEN_MAX 320
#define DNS_PORT 53
#define ICMP_PROTOCOLS (RULE__PROTOCOLS__ICMPV4 | RULE__PROTOCOLS__ICMPV6)

/* Each is in the order of its enumeration. */
static const char *const actions[] = { "deny", "allow", NULL };
static const char *const directions[] = { "egress", "ingress", "any", NULL };
static const char *const token_targets[] = { "public", "private",   "loopback", "link-local",
					     "meta",   "multicast", "host",	"any",
					     "dns",    NULL };
static const char *const object_groups[] = { "public",	 "private",   "loopback", "link_local",
					     "metadata", "multicast", "host",	  NULL };

struct token {
	struct document *doc;
	const char *place;
	const char *text;
	Rule *rule;
};

static int index_of(const char *word, const char *const *words)
{
	for (int i = 0; words[i]; i++)
		if (strcmp(word, words[i]) == 0)
			return i;
	return -1;
}

static void refuse(const struct token *token, const char *problem)
{
	document_fail(token->doc, "%s: %s: %s", token->place,
		      document_quote(token->doc, token->text), problem);
}

static int take_word(const struct token *token, const char *what, const char *word,
		     const char *const *words)
{
	int index = index_of(word, words);

	if (index < 0)
		refuse(token, document_printf(token->doc, "unknown %s; did you mean \"%s\"?", what,
					      nearest_word(word, words)));
	return MAX(index, 0);
}

static Target *target_of_word(struct document *doc, int index)
{
	Target *target = MESSAGE(doc, target);

	if (index <= TARGET__GROUP__HOST) {
		target->kind = TARGET__KIND__GROUP;
		target->group = index;
	} else if (strcmp(token_targets[index], "dns") == 0) {
		target->kind = TARGET__KIND__LOOKUPS;
	}
	return target;
}

static const char *after(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static Target *named_target(struct document *doc, const char *place, const char *name,
			    HostPattern__Kind kind)
{
	return target_of_pattern(doc, parse_name(doc, place, name, kind));
}

static Target *take_target(const struct token *token, const char *text)
{
	struct document *doc = token->doc;
	const char *domain = after(text, "domain=");
	const char *suffix = after(text, *text == '*' ? "*." : "suffix=");

	if (domain)
		return named_target(doc, token->place, domain, HOST_PATTERN__KIND__EXACT);
	if (suffix) {
		Target *target =
			named_target(doc, token->place, suffix, HOST_PATTERN__KIND__SUFFIX);

		if (target && !strchr(target->name->name, '.'))
			refuse(token, "a suffix needs two labels at least, as in *.example.com");
		return target;
	}
	if (strpbrk(text, ".["))
		return parse_host(doc, token->place, text, HOST_PATTERN__KIND__SUFFIX);
	if (!*text || *text == '*')
		refuse(token, "give a target: a name, an address, a group, \"dns\" or \"any\"");
	return target_of_word(doc, take_word(token, "target (a name with no dot is domain=NAME)",
					     text, token_targets));
}

static void take_ports(const struct token *token, char *text)
{
	uint64_t first = 0, last = 0;
	const char *low = strsep(&text, "-");

	if (number_parse(low, UINT16_MAX, &first) ||
	    number_parse(text ? text : low, UINT16_MAX, &last))
		refuse(token, "the ports are \"any\", N or LOW-HIGH, up to 65535");
	else if (first > last)
		refuse(token, "the range of ports is backwards; put the lower one first");
	APPEND(token->doc, token->rule, ports, first);
	APPEND(token->doc, token->rule, ports, last);
}

/* Ends the target, and returns what follows its colon, or NULL. */
static char *split_target(const struct token *token, char *target)
{
	struct addr addr;
	unsigned bits;
	char *bracket = *target == '[' ? strchr(target, ']') : NULL;
	char *colon = strchr(bracket ? bracket : target, ':');

	if (strstr(target, "://"))
		refuse(token, "the target is a URL; give the host alone");
	if (colon && !bracket && (strstr(target, "::") || cidr_parse(target, &addr, &bits)))
		refuse(token, "put an IPv6 address or CIDR in brackets, as in [2001:db8::/32]");
	if (!colon)
		return NULL;
	*colon = '\0';
	return colon + 1;
}

static void take_filters(const struct token *token, char *text)
{
	const char *protocol = strsep(&text, ":");

	if (isdigit((uint8_t)*protocol))
		refuse(token,
		       document_printf(token->doc,
				       "a protocol comes before the port; end it with :tcp:%s",
				       protocol));
	if (strcmp(protocol, "any") != 0)
		token->rule->protocols = 1U
					 << take_word(token, "protocol", protocol, protocol_names);
	if (text && strcmp(text, "any") != 0)
		take_ports(token, text);
}

static bool is_dns_port(const Rule *rule)
{
	return rule->n_ports == 2 && rule->ports[0] == DNS_PORT && rule->ports[1] == DNS_PORT;
}

/* microsandbox writes "dns" as port 53 of the host, where nothing else can be reached. */
static Rule *with_lookups_unified(Rule *rule)
{
	Target *target = rule->target;
	bool host = target->kind == TARGET__KIND__GROUP && target->group == TARGET__GROUP__HOST;

	if (host && rule->direction == RULE__DIRECTION__EGRESS && is_dns_port(rule) &&
	    (!rule->protocols || (rule->protocols & RULE__PROTOCOLS__UDP))) {
		target->kind = TARGET__KIND__LOOKUPS;
		rule->protocols = 0;
		rule->n_ports = 0;
	}
	return rule;
}

static void check_filters(const struct token *token)
{
	const Rule *rule = token->rule;
	bool icmp = rule->protocols & ICMP_PROTOCOLS;

	if (icmp && rule->direction != RULE__DIRECTION__EGRESS)
		refuse(token, "ICMP is egress only; leave out the direction");
	if (rule->target->kind == TARGET__KIND__LOOKUPS &&
	    (icmp || (rule->n_ports && !is_dns_port(rule))))
		refuse(token, "\"dns\" is port 53 over UDP and TCP; leave out what follows it");
}

Rule *parse_token(struct document *doc, const char *place, const char *text)
{
	struct token token = { doc, place, text, MESSAGE(doc, rule) };
	Rule *rule = token.rule;
	char lower[TOKEN_MAX + 1] = "", *target = lower;
	size_t len = strlen(text);

	if (len > TOKEN_MAX || !strchr(text, '@')) {
		refuse(&token, "a rule is ACTION[:DIRECTION]@TARGET[:PROTO[:PORTS]], as in "
			       "allow@api.example.com:tcp:443");
		return NULL;
	}
	for (size_t i = 0; i < len; i++)
		lower[i] = tolower((uint8_t)text[i]);
	char *direction = strsep(&target, "@");
	rule->allow = take_word(&token, "action", strsep(&direction, ":"), actions);
	if (direction)
		rule->direction = take_word(&token, "direction", direction, directions);
	char *filters = split_target(&token, target);
	rule->target = take_target(&token, target);
	if (filters)
		take_filters(&token, filters);
	if (!rule->target)
		return NULL;
	check_filters(&token);
	rule->text = document_copy(doc, text);
	return doc->error ? NULL : with_lookups_unified(rule);
}

static Target *parse_destination(struct document *doc, const char *place, const json_t *json)
{
	const char *cidr = text_at(json, "cidr", NULL), *group = text_at(json, "group", NULL);
	const char *domain = text_at(json, "domain", NULL);
	const char *suffix = text_at(json, "domain_suffix", NULL);
	struct addr addr;
	unsigned bits;

	if (domain)
		return named_target(doc, place, domain, HOST_PATTERN__KIND__EXACT);
	if (suffix)
		return named_target(doc, place, suffix + (after(suffix, "*.") != NULL),
				    HOST_PATTERN__KIND__SUFFIX);
	if (group)
		return target_of_word(doc, index_of(group, object_groups));
	if (cidr && !cidr_parse(cidr, &addr, &bits))
		document_fail(doc, "%s: %s is not a CIDR such as 203.0.113.0/24", place,
			      document_quote(doc, cidr));
	return cidr ? parse_host(doc, place, cidr, HOST_PATTERN__KIND__SUFFIX)
		    : MESSAGE(doc, target);
}

Rule *parse_rule_object(struct document *doc, const char *place, const json_t *json)
{
	Rule *rule = MESSAGE(doc, rule);
	AUTO_BUF struct buf text = { 0 };
	json_t *item;
	size_t i;

	rule->allow = json_is_word(json_at(json, "action"), "allow");
	rule->direction = index_of(text_at(json, "direction", "egress"), directions);
	rule->target = parse_destination(doc, place, json_at(json, "destination"));
	json_array_foreach(json_at(json, "protocols"), i, item)
		for (unsigned bit = 0; protocol_names[bit]; bit++)
			rule->protocols |= json_is_word(item, protocol_names[bit]) << bit;
	json_array_foreach(json_at(json, "ports"), i, item) {
		APPEND(doc, rule, ports, json_integer_value(json_at(item, "start")));
		APPEND(doc, rule, ports, json_integer_value(json_at(item, "end")));
		if (rule->ports[2 * i] > rule->ports[2 * i + 1])
			document_fail(doc, "%s.ports[%zu]: start is past end; swap them", place, i);
	}
	if (!rule->target || doc->error)
		return NULL;
	rule_text(&text, rule);
	rule->text = arena_copy(&doc->arena, reader_of(text.data, MIN(text.len, TOKEN_MAX)));
	return with_lookups_unified(rule);
}
