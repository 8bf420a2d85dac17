/* The one list of rules: the ordered ones, allow_out, deny_out, and last the defaults. */
#include "common/document/build.h"
#include "common/document/text.h"
#include "common/policy/group.h"
#include "common/table.h"

/* What holds where no rule matches. */
struct stance {
	const char *tokens[4];
	size_t count;
	const char *origin;
};

static void add_rule(struct document *doc, Policy *policy, Rule *rule, Rule__Stage stage,
		     const char *origin)
{
	if (!rule)
		return;
	rule->stage = stage;
	rule->origin = document_copy(doc, origin);
	APPEND(doc, policy, rules, rule);
}

static void add_implied(struct document *doc, Policy *policy, const char *token, Rule__Stage stage,
			const char *text, const char *origin)
{
	Rule *rule = parse_token(doc, origin, token);

	if (rule)
		rule->text = (char *)text;
	add_rule(doc, policy, rule, stage, origin);
}

static void add_ordered_list(struct document *doc, Policy *policy, const char *path,
			     enum layer first, enum layer last)
{
	struct cursor at = document_list(doc, path);

	for (at.layer = first; cursor_next(&at) && at.layer <= last;) {
		const char *token = json_string_value(at.value);
		Rule *rule = token ? parse_token(doc, at.place, token)
				   : parse_rule_object(doc, at.place, at.value);

		if (rule)
			rule->overrides = strcmp(path, "overrides") == 0;
		add_rule(doc, policy, rule, RULE__STAGE__ORDERED, at.place);
	}
}

static void add_ordered(struct document *doc, Policy *policy)
{
	static const char *const lists[] = { "overrides", "net_rules", "policy.rules" };

	/* The flags and the file count as one layer, as they do once they are stored. */
	for (enum layer last = LAYER_FILE; last < LAYER_COUNT; last++)
		for (size_t i = 0; i < COUNT(lists); i++)
			add_ordered_list(doc, policy, lists[i],
					 last == LAYER_FILE ? LAYER_FLAGS : last, last);
	document_within(doc, "policy.rules", "entries", policy->n_rules, LIST_ENTRIES_MAX);
}

static Target *parse_entry(const struct cursor *at, bool allow)
{
	const char *text = json_string_value(at->value), *colon = port_colon(text);
	const char *action = allow ? "allow" : "deny";
	struct document *doc = at->doc;
	uint64_t port;

	if (colon && number_parse(colon + 1, UINT16_MAX, &port) == 0)
		document_fail(doc, "%s: %s has a port; write the rule %s@%.*s:tcp:%s instead",
			      at->place, document_quote(doc, text), action, (int)(colon - text),
			      text, colon + 1);
	if (strcmp(text, "*") == 0 || strcmp(text, "any") == 0)
		document_fail(doc, "%s: for everything, write \"0.0.0.0/0\" or the rule %s@any",
			      at->place, action);
	for (enum group group = 0; group <= GROUP_HOST; group++)
		if (strcmp(text, group_name(group)) == 0)
			document_fail(doc,
				      "%s: a list takes no groups; write the rule %s@%s instead",
				      at->place, action, text);
	return parse_host(doc, at->place, text, HOST_PATTERN__KIND__CHILDREN);
}

/* Adds it to `seen`, unless it is there. */
static bool is_new(struct document *doc, struct table *seen, const Target *target)
{
	AUTO_BUF struct buf key = { 0 };

	target_text(&key, target);
	if (table_find(seen, key.data, key.len))
		return false;
	table_add(seen, arena_alloc(&doc->arena, sizeof(struct table_node)),
		  arena_copy(&doc->arena, buf_reader(&key)), key.len);
	return true;
}

static bool is_all_of_ipv4(const Target *target)
{
	struct addr addr;

	return target->bits == ADDR_IPV4_BITS && addr_from_wire(target->address, &addr) == 0 &&
	       addr_is_ipv4(&addr);
}

/* Returns the place of the first name in allow_out, or of 0.0.0.0/0 in deny_out, or NULL. */
static const char *add_list(struct document *doc, Policy *policy, const char *key, bool allow)
{
	struct table seen = { 0 };
	const char *notable = NULL;

	DOCUMENT_FOREACH(at, doc, key)
	{
		Target *target = parse_entry(&at, allow);

		if (!target || !is_new(doc, &seen, target) || seen.count > LIST_ENTRIES_MAX)
			continue;
		bool closes = !allow && is_all_of_ipv4(target);
		bool name =
			allow && target->kind == TARGET__KIND__NAME && at.layer != LAYER_DEFAULTS;
		if (!notable && (closes || name))
			notable = document_copy(doc, at.place);
		if (closes)
			continue;
		Rule *rule = MESSAGE(doc, rule);
		rule->allow = allow;
		rule->target = target;
		rule->text = (char *)json_string_value(at.value);
		add_rule(doc, policy, rule, RULE__STAGE__LISTED, at.place);
	}
	document_within(doc, document_find(doc, key).place, "entries", seen.count,
			LIST_ENTRIES_MAX);
	table_clear(&seen);
	return notable;
}

static struct stance stance_of(struct document *doc, const char *token, const char *origin)
{
	return (struct stance){ { token }, token != NULL, document_copy(doc, origin) };
}

static bool stance_has(const struct stance *stance, const char *token)
{
	for (size_t i = 0; i < stance->count; i++)
		if (strcmp(stance->tokens[i], token) == 0)
			return true;
	return false;
}

static bool has_profile(const json_t *profiles, const char *word)
{
	for (size_t i = 0; i < json_array_size(profiles); i++)
		if (json_is_word(json_array_get(profiles, i), word))
			return true;
	return false;
}

static struct stance stance_of_profiles(struct document *doc, const struct cursor *at)
{
	static const char *const groups[] = { "allow@public", "allow@private", "allow@host" };
	bool all = has_profile(at->value, "all");

	if (all || has_profile(at->value, "none")) {
		if (json_array_size(at->value) > 1)
			document_fail(doc, "%s: \"all\" and \"none\" each stand alone", at->place);
		return stance_of(doc, all ? "allow@any" : NULL, at->place);
	}
	struct stance stance = stance_of(doc, "allow@dns", at->place);
	for (size_t i = 0; i < COUNT(groups); i++)
		if (has_profile(at->value, strchr(groups[i], '@') + 1))
			stance.tokens[stance.count++] = groups[i];
	return stance;
}

static struct stance egress_stance(struct document *doc)
{
	struct cursor profiles = document_find(doc, "net_profiles");
	struct cursor given = document_find(doc, "policy.default_egress");
	struct cursor internet = document_find(doc, "allow_internet_access");
	struct cursor policy = document_find(doc, "policy");
	bool closed = json_is_false(internet.value), open = json_is_word(given.value, "allow");

	if (closed && open && internet.layer == given.layer)
		document_fail(doc,
			      "%s is false, but policy.default_egress is \"allow\"; remove one",
			      internet.place);
	if (json_array_size(profiles.value) && !(closed && internet.layer < profiles.layer) &&
	    given.layer >= profiles.layer)
		return stance_of_profiles(doc, &profiles);
	if (closed && internet.layer < given.layer)
		return stance_of(doc, NULL, internet.place);
	if (policy.value)
		return stance_of(doc, open ? "allow@any" : NULL,
				 given.value ? given.place : policy.place);
	return stance_of(doc, "allow@public", internet.value ? internet.place : "built in");
}

static struct stance ingress_stance(struct document *doc)
{
	struct cursor profiles = document_find(doc, "net_profiles");
	struct cursor given = document_find(doc, "policy.default_ingress");
	struct cursor policy = document_find(doc, "policy");
	const char *open = "allow:ingress@any";

	if (given.layer >= profiles.layer && has_profile(profiles.value, "all"))
		return stance_of(doc, open, profiles.place);
	if (given.layer >= profiles.layer && has_profile(profiles.value, "none"))
		return stance_of(doc, NULL, profiles.place);
	if (given.value)
		return stance_of(doc, json_is_word(given.value, "allow") ? open : NULL,
				 given.place);
	return policy.value ? stance_of(doc, NULL, policy.place) : stance_of(doc, open, "built in");
}

static void add_stance(struct document *doc, Policy *policy, const struct stance *stance,
		       const char *otherwise)
{
	for (size_t i = 0; i < stance->count; i++)
		add_implied(doc, policy, stance->tokens[i], RULE__STAGE__DEFAULT, "default",
			    stance->origin);
	add_implied(doc, policy, otherwise, RULE__STAGE__DEFAULT, "default", stance->origin);
}

void build_rules(struct document *doc, Policy *policy)
{
	struct cursor enabled = document_find(doc, "enabled");
	struct cursor inbound = document_find(doc, "allow_public_traffic");

	if (json_is_false(enabled.value))
		add_implied(doc, policy, "deny:any@any", RULE__STAGE__ORDERED, "no network",
			    enabled.place);
	add_ordered(doc, policy);
	const char *first_name = add_list(doc, policy, "allow_out", true);
	const char *closed_at = add_list(doc, policy, "deny_out", false);
	if (json_is_false(inbound.value))
		add_implied(doc, policy, "deny:ingress@public", RULE__STAGE__LISTED,
			    "no public traffic", inbound.place);

	struct stance egress = egress_stance(doc), ingress = ingress_stance(doc);
	if (closed_at)
		egress = stance_of(doc, NULL, closed_at);
	if (first_name && (stance_has(&egress, "allow@public") || stance_has(&egress, "allow@any")))
		document_fail(doc,
			      "%s: a name here restricts nothing while the default is open (%s); "
			      "close it with \"allow_internet_access\": false, or with "
			      "\"0.0.0.0/0\" in deny_out",
			      first_name, egress.origin);
	add_stance(doc, policy, &egress, "deny@any");
	add_stance(doc, policy, &ingress, "deny:ingress@any");
}

bool document_opens_outright(const struct document *doc)
{
	for (enum layer layer = LAYER_FLAGS; layer <= LAYER_FILE; layer++) {
		const json_t *json = doc->layers[layer].json,
			     *profiles = json_at(json, "net_profiles");

		if (has_profile(profiles, "public") || has_profile(profiles, "all") ||
		    json_is_true(json_at(json, "allow_internet_access")) ||
		    json_is_word(json_at(json, "policy.default_egress"), "allow"))
			return true;
	}
	return false;
}
