/* policyctl stats: counters as a table, as JSON, or for Prometheus. */
#include <stdlib.h>

#include "common/buf.h"
#include "policyctl/output.h"
#include "policyctl/policyctl.h"
#include "policyctl/sandboxes.h"

struct stats {
	json_t *rows;
	const char *sandbox;
	int status;
};

static void on_row(json_t *row, void *arg)
{
	const struct stats *stats = arg;
	const char *name = json_string_value(json_object_get(row, "name"));

	if (!name || !*name || name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_")])
		return;
	json_object_set_new(row, "sandbox", json_string(stats->sandbox));
	json_array_append(stats->rows, row);
}

static void ask(const char *name, struct client **client, void *arg)
{
	struct stats *stats = arg;

	stats->sandbox = name;
	const char *error =
		*client ? client_try_query(*client, QUERY__KIND__STATS, on_row, stats) : NULL;
	if (error) {
		say("%s: %s", name, error);
		stats->status = 1;
	}
}

/* The rows are sorted by name, so that each metric's samples stand together. */
static void print_prometheus(const json_t *rows)
{
	const char *previous = "";
	const json_t *row;
	size_t i;

	json_array_foreach(rows, i, row) {
		const char *name = json_string_value(json_object_get(row, "name"));
		bool gauge = json_is_true(json_object_get(row, "gauge"));
		AUTO(free) char *metric = xasprintf("postern_%s%s", name, gauge ? "" : "_total");

		if (strcmp(name, previous) != 0)
			printf("# HELP %s The sandbox's %s; see policyctl(8).\n# TYPE %s %s\n",
			       metric, name, metric, gauge ? "gauge" : "counter");
		printf("%s{sandbox=\"%s\"} %lld\n", metric,
		       json_string_value(json_object_get(row, "sandbox")),
		       json_integer_value(json_object_get(row, "value")));
		previous = name;
	}
}

int stats_main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "format", required_argument, NULL, 'f' },
		{ "json", no_argument, NULL, 'j' },
		{ 0 },
	};
	json_auto_t *rows = json_array();
	struct stats stats = { .rows = rows };
	const char *format = "table";

	for (int option; (option = next_option(argc, argv, "", options)) != -1;)
		format = option == 'f' ? optarg : "json";
	bool prometheus = strcmp(format, "prometheus") == 0;
	bool json = strcmp(format, "json") == 0;
	if (!prometheus && !json && strcmp(format, "table") != 0)
		usage_error("unknown format \"%s\"; use table, json or prometheus", format);
	expect_operands(argc, 0, 1);
	sandboxes_named(argv[optind], ask, &stats);

	output_sort(rows, "name");
	if (prometheus) {
		print_prometheus(rows);
	} else {
		output_sort(rows, "sandbox");
		output_rows(rows, (const char *[]){ "sandbox", "name", "value", NULL }, json);
	}
	return stats.status;
}
