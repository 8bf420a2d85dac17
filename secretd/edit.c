#include "secretd/edit.h"

#include <strings.h>

struct kept {
	struct kept *next;
	size_t len;
	uint8_t text[];
};

void edit_begin(struct edit *edit, const struct http_head *head, size_t spare)
{
	edit->head = *head;
	edit->arena = arena_in(edit->space, sizeof(edit->space));
	edit->kept = NULL;
	edit->head.fields =
		arena_alloc(&edit->arena, (head->n_fields + spare) * sizeof(*head->fields));
	if (head->n_fields)
		memcpy(edit->head.fields, head->fields, head->n_fields * sizeof(*head->fields));
}

void edit_end(struct edit *edit)
{
	for (struct kept *kept = edit->kept; kept; kept = kept->next)
		explicit_bzero(kept->text, kept->len);
	arena_free(&edit->arena);
}

struct reader edit_keep(struct edit *edit, struct reader text)
{
	struct kept *kept = arena_alloc(&edit->arena, sizeof(*kept) + text.len);

	kept->next = edit->kept;
	kept->len = text.len;
	edit->kept = kept;
	if (text.len)
		memcpy(kept->text, text.data, text.len);
	return reader_of(kept->text, text.len);
}

/* Removes the fields of that name, but for the first if `spare_first`, which it returns. */
static struct http_field *sift(struct http_head *head, const char *name, bool spare_first)
{
	struct http_field *first = NULL;
	size_t len = strlen(name), count = 0;

	for (size_t i = 0; i < head->n_fields; i++) {
		struct reader text = head->fields[i].name;

		if (text.len == len && !strncasecmp((const char *)text.data, name, len)) {
			if (first || !spare_first)
				continue;
			first = &head->fields[count];
		}
		head->fields[count++] = head->fields[i];
	}
	head->n_fields = count;
	return first;
}

void edit_remove(struct edit *edit, const char *name)
{
	sift(&edit->head, name, false);
}

void edit_set(struct edit *edit, const char *name, struct reader value)
{
	struct http_field *field = sift(&edit->head, name, true);

	if (!field) {
		field = &edit->head.fields[edit->head.n_fields++];
		field->name = reader_of_text(name);
	}
	field->value = value;
}

struct reader head_value(const struct http_head *head, const char *name)
{
	const struct http_field *field = http_head_find(head, name);

	return field ? field->value : HTTP_TEXT("");
}

static bool begins_with(struct reader text, const char *word)
{
	return http_text_is(reader_take(&text, strlen(word)), word);
}

static bool ends_with(struct reader text, const char *word)
{
	reader_take(&text, text.len - MIN(text.len, strlen(word)));
	return http_text_is(text, word);
}

enum media head_media(const struct http_head *head)
{
	struct reader type = head_value(head, "content-type");
	const uint8_t *parameters = type.len ? memchr(type.data, ';', type.len) : NULL;

	type = http_trim(parameters ? reader_of(type.data, parameters - type.data) : type);
	if ((begins_with(type, "application/grpc") &&
	     !begins_with(type, "application/grpc-web-text")) ||
	    begins_with(type, "application/connect+"))
		return MEDIA_ENVELOPES;
	if (ends_with(type, "json") || begins_with(type, "application/x-amz-json"))
		return MEDIA_JSON;
	if (http_text_is(type, "application/x-www-form-urlencoded"))
		return MEDIA_FORM;
	return ends_with(type, "xml") ? MEDIA_XML : MEDIA_OTHER;
}
