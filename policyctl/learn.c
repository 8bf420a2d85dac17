/* policyctl learn: the smallest policy, by name, that allows what a guest did in learn mode. */
#include <stdlib.h>

#include "common/buf.h"
#include "policyctl/client.h"
#include "policyctl/output.h"
#include "policyctl/policyctl.h"

/* The rule for a name that was looked up and no more. */
#define LOOKUP_ONLY ":udp:53"

static void add_rule(json_t *rules, const json_t *rule)
{
	if (json_is_string(rule))
		json_object_set_new(rules, json_string_value(rule), json_null());
}

static void on_row(json_t *row, void *rules)
{
	add_rule(rules, json_object_get(row, "rule"));
}

static void ask_sandbox(const char *name, json_t *rules)
{
	AUTO(client_free) struct client *client = client_open(name);

	client_describe(client);
	bool learning = client_policy(client)->learn;
	const char *error = client_try_query(client, QUERY__KIND__LEARNED, on_row, rules);
	if (error)
		die("%s: %s", name, error);
	if (!learning && !json_object_size(rules))
		die("%s is not in learn mode; give it a policy with \"mode\": \"learn\"", name);
}

static void read_audit_file(const char *path, json_t *rules)
{
	FILE *file = fopen(path, "re");
	AUTO(free) char *line = NULL;
	size_t capacity = 0;

	if (!file)
		usage_error("%s: %m", path);
	for (size_t number = 1; getline(&line, &capacity, file) > 0; number++) {
		json_auto_t *record = json_loads(line, JSON_ALLOW_NUL, NULL);

		if (!json_is_object(record))
			usage_error(
				"%s: line %zu is no audit record; name a file that --audit wrote",
				path, number);
		add_rule(rules, json_object_get(record, "learned"));
	}
	if (ferror(file))
		die("%s: %m", path);
	fclose(file);
	if (!json_object_size(rules))
		say("%s: nothing was learned; was the policy's \"mode\" \"learn\"?", path);
}

/* Any allow for a name lets it be looked up, so the rule for that alone is then not needed. */
static void drop_covered_lookups(json_t *rules)
{
	json_auto_t *all = json_copy(rules);
	const json_t *value;
	const char *rule;

	json_object_foreach(all, rule, value) {
		AUTO(free)
		char *lookup = xasprintf("%.*s" LOOKUP_ONLY, (int)strcspn(rule, ":"), rule);

		if (strcmp(lookup, rule) != 0)
			json_object_del(rules, lookup);
	}
}

static int compare_text(const void *a, const void *b)
{
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static json_t *sorted_keys(json_t *object)
{
	AUTO(free) const char **keys = xcalloc(json_object_size(object), sizeof(*keys));
	json_t *list = json_array();
	const json_t *value;
	const char *key;
	size_t count = 0;

	json_object_foreach(object, key, value)
		keys[count++] = key;
	qsort(keys, count, sizeof(*keys), compare_text);
	for (size_t i = 0; i < count; i++)
		json_array_append_new(list, json_string(keys[i]));
	return list;
}

int learn_main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "audit", required_argument, NULL, 'a' },
		{ "json", no_argument, NULL, 'j' },
		{ 0 },
	};
	json_auto_t *rules = json_object();
	const char *audit = NULL;

	for (int option; (option = next_option(argc, argv, "", options)) != -1;)
		if (option == 'a')
			audit = optarg;
	expect_operands(argc, !audit, !audit);
	if (audit)
		read_audit_file(audit, rules);
	else
		ask_sandbox(argv[optind], rules);

	drop_covered_lookups(rules);
	json_auto_t *document = json_pack("{s{ss ss so}}", "policy", "default_egress", "deny",
					  "default_ingress", "deny", "rules", sorted_keys(rules));
	output_document(document);
	return 0;
}
