#include "policyd/fields.h"

/* What a shortened value leaves for the members after it, and the least that is worth keeping. */
#define FIELDS_RESERVE 128
#define FIELDS_LEAST_VALUE 16

void fields_reset(struct fields *fields, size_t budget)
{
	buf_consume(&fields->text, fields->text.len);
	fields->budget = budget;
	fields->truncated = false;
}

static size_t begin(struct fields *fields, const char *key)
{
	size_t start = fields->text.len;

	buf_add(&fields->text, ",\"", 2);
	buf_add_text(&fields->text, key);
	buf_add(&fields->text, "\":", 2);
	return start;
}

/* Takes back the member that began at `start` if it passed the budget. */
static void end(struct fields *fields, size_t start)
{
	if (fields->text.len > fields->budget) {
		fields->text.len = start;
		fields->truncated = true;
	}
}

/* Cuts the string that began at `value`, between escapes, to end near `limit`. */
static void shorten(struct buf *text, size_t value, size_t limit)
{
	size_t at = value + 1;

	while (at < limit)
		at += text->data[at] != '\\' ? 1 : text->data[at + 1] == 'u' ? 6 : 2;
	text->len = at;
	buf_add(text, "\"", 1);
}

void fields_bytes(struct fields *fields, const char *key, struct reader value)
{
	size_t start = begin(fields, key);
	size_t value_at = fields->text.len;

	value.len = MIN(value.len, fields->budget);
	buf_add_json(&fields->text, value);
	if (fields->text.len > fields->budget &&
	    value_at + FIELDS_LEAST_VALUE + FIELDS_RESERVE <= fields->budget) {
		shorten(&fields->text, value_at, fields->budget - FIELDS_RESERVE);
		fields->truncated = true;
	}
	end(fields, start);
}

void fields_text(struct fields *fields, const char *key, const char *value)
{
	if (value && *value)
		fields_bytes(fields, key, reader_of_text(value));
}

void fields_number(struct fields *fields, const char *key, uint64_t value)
{
	size_t start = begin(fields, key);

	buf_add_decimal(&fields->text, value);
	end(fields, start);
}

void fields_json(struct fields *fields, const char *key, struct reader json)
{
	size_t start = begin(fields, key);

	buf_add(&fields->text, json.data, json.len);
	end(fields, start);
}

void fields_flag(struct fields *fields, const char *key, bool value)
{
	if (value)
		fields_json(fields, key, reader_of_text("true"));
}

void fields_endpoint(struct fields *fields, const struct endpoint *endpoint)
{
	fields_text(fields, "address", addr_text(&endpoint->addr).text);
	if (endpoint->port)
		fields_number(fields, "port", endpoint->port);
}

void fields_object(const struct fields *fields, struct buf *out)
{
	buf_add(out, "{", 1);
	if (fields->text.len)
		buf_add(out, fields->text.data + 1, fields->text.len - 1);
	buf_add(out, "}", 1);
}
