#include "policyctl/output.h"

#include <ctype.h>
#include <stdlib.h>

#include "common/buf.h"
#include "policyctl/policyctl.h"

struct placed {
	json_t *row;
	const json_t *key;
	size_t position;
};

bool output_flags(int argc, char **argv)
{
	static const struct option options[] = { { "json", no_argument, NULL, 'j' }, { 0 } };
	bool json = false;

	while (next_option(argc, argv, "", options) != -1)
		json = true;
	return json;
}

void output_collect(json_t *row, void *rows)
{
	json_array_append(rows, row);
}

static int compare(const void *left, const void *right)
{
	const struct placed *a = left, *b = right;
	int order;

	if (json_is_string(a->key) && json_is_string(b->key))
		order = strcmp(json_string_value(a->key), json_string_value(b->key));
	else
		order = (json_integer_value(a->key) > json_integer_value(b->key)) -
			(json_integer_value(a->key) < json_integer_value(b->key));
	return order ? order : (a->position > b->position) - (a->position < b->position);
}

void output_sort(json_t *rows, const char *key)
{
	size_t count = json_array_size(rows);
	AUTO(free) struct placed *all = xcalloc(count, sizeof(*all));

	for (size_t i = 0; i < count; i++) {
		json_t *row = json_incref(json_array_get(rows, i));

		all[i] = (struct placed){ row, json_object_get(row, key), i };
	}
	qsort(all, count, sizeof(*all), compare);
	for (size_t i = 0; i < count; i++)
		json_array_set_new(rows, i, all[i].row);
}

static void add_value(struct buf *text, const json_t *value)
{
	const json_t *item;
	size_t i;

	if (json_is_array(value)) {
		json_array_foreach(value, i, item) {
			buf_add_text(text, i ? "," : "");
			add_value(text, item);
		}
	} else if (value && !json_is_null(value)) {
		AUTO(free)
		char *json =
			must(json_dumps(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_COMPACT));
		bool quoted = json_is_string(value);

		buf_add(text, json + quoted, strlen(json) - 2 * quoted);
	}
}

char *output_cell(const json_t *value)
{
	AUTO_BUF struct buf text = { 0 };

	add_value(&text, value);
	char *cell = xstrdup(text.len ? buf_text(&text) : "-");
	make_inert(cell);
	return cell;
}

/* Jansson escapes every control character but DEL. */
static int put_json(const char *text, size_t len, UNUSED void *arg)
{
	for (size_t i = 0; i < len; i++)
		if (text[i] == '\x7f')
			fputs("\\u007f", stdout);
		else
			putchar_unlocked(text[i]);
	return 0;
}

void output_json(const json_t *value)
{
	json_dump_callback(value, put_json, NULL, JSON_ENSURE_ASCII | JSON_COMPACT);
	putchar('\n');
}

void output_document(const json_t *value)
{
	json_dump_callback(value, put_json, NULL, JSON_ENSURE_ASCII | JSON_INDENT(2));
	putchar('\n');
}

static char *heading(const char *key)
{
	char *text = xstrdup(key);

	for (char *c = text; *c; c++)
		*c = toupper((unsigned char)*c);
	return text;
}

void output_rows(const json_t *rows, const char *const *keys, bool json)
{
	size_t n_keys = 0;

	if (json) {
		output_json(rows);
		return;
	}
	while (keys[n_keys])
		n_keys++;
	size_t n_cells = (json_array_size(rows) + 1) * n_keys;
	AUTO(free) char **cells = xcalloc(n_cells, sizeof(*cells));
	AUTO(free) size_t *widths = xcalloc(n_keys, sizeof(*widths));

	for (size_t i = 0; i < n_cells; i++) {
		const char *key = keys[i % n_keys];

		cells[i] = i < n_keys ? heading(key)
				      : output_cell(json_object_get(
						json_array_get(rows, i / n_keys - 1), key));
		widths[i % n_keys] = MAX(widths[i % n_keys], strlen(cells[i]));
	}
	for (size_t i = 0; i < n_cells; i++) {
		if ((i + 1) % n_keys)
			printf("%-*s  ", (int)widths[i % n_keys], cells[i]);
		else
			puts(cells[i]);
		free(cells[i]);
	}
}
