/* The targets are the guest's text, and go to a terminal. */
#include "policyctl/run/summary.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/buf.h"
#include "policyctl/policyctl.h"

#define LINES_MAX 20
#define FIELD_MAX 400

/* policyd bounds their number. */
struct lines {
	char **items;
	size_t count;
};

static void add_field(struct buf *out, const char *before, const json_t *row, const char *key)
{
	AUTO(free) char *text = xstrdup(json_string_value(json_object_get(row, key)) ?: "");

	make_inert(text);
	if (*text)
		buf_printf(out, "%s%.*s%s", before, FIELD_MAX, text,
			   strlen(text) > FIELD_MAX ? "..." : "");
}

static void on_row(json_t *row, void *arg)
{
	json_int_t times = json_integer_value(json_object_get(row, "count"));
	const char *event = json_string_value(json_object_get(row, "event")) ?: "";
	AUTO_BUF struct buf line = { 0 };
	struct lines *lines = arg;

	add_field(&line, strcmp(event, "secret") == 0 ? "  a secret: " : "  ", row, "target");
	if (times > 1)
		buf_printf(&line, " (%" JSON_INTEGER_FORMAT " times)", times);
	add_field(&line, "\n      to allow it: ", row, "fix");
	lines->items = xreallocarray(lines->items, lines->count + 1, sizeof(*lines->items));
	lines->items[lines->count++] = xstrdup(buf_text(&line));
}

static int compare_lines(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

void summary_print(struct client *client)
{
	struct lines lines = { 0 };
	const char *error = client_try_query(client, QUERY__KIND__DENIALS, on_row, &lines);

	if (lines.count) {
		say("the command was denied:");
		qsort(lines.items, lines.count, sizeof(*lines.items), compare_lines);
	}
	for (size_t i = 0; i < lines.count; i++) {
		if (i < LINES_MAX)
			fprintf(stderr, "%s\n", lines.items[i]);
		free(lines.items[i]);
	}
	if (lines.count > LINES_MAX)
		fprintf(stderr, "  and %zu more, which the audit trail lists\n",
			lines.count - LINES_MAX);
	if (error)
		say("cannot list what was denied: %s", error);
	free(lines.items);
}
