/* The targets are the guest's text, and go to a terminal. */
#include "policyctl/run/summary.h"

#include <stdio.h>

#include "common/buf.h"
#include "policyctl/policyctl.h"

#define LINES_MAX 20
#define FIELD_MAX 400

struct summary {
	struct buf lines;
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
	struct summary *summary = arg;

	if (++summary->count > LINES_MAX)
		return;
	add_field(&summary->lines, "  ", row, "event");
	add_field(&summary->lines, " ", row, "target");
	if (times > 1)
		buf_printf(&summary->lines, " (%" JSON_INTEGER_FORMAT " times)", times);
	add_field(&summary->lines, "\n      to allow it: ", row, "fix");
	buf_add_text(&summary->lines, "\n");
}

void summary_print(struct client *client)
{
	struct summary summary = { 0 };
	const char *error = client_try_query(client, QUERY__KIND__DENIALS, on_row, &summary);

	if (summary.count > LINES_MAX)
		buf_printf(&summary.lines, "  and %zu more, which the audit trail lists\n",
			   summary.count - LINES_MAX);
	if (summary.count) {
		say("the command was denied:");
		fputs(buf_text(&summary.lines), stderr);
	}
	if (error)
		say("cannot list what was denied: %s", error);
	buf_free(&summary.lines);
}
