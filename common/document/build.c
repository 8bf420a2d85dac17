/* Puts a Policy together in the document's arena. */
#include "common/document/build.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

void *document_message(struct document *doc, const ProtobufCMessageDescriptor *type)
{
	void *message = arena_alloc(&doc->arena, type->sizeof_message);

	protobuf_c_message_init(type, message);
	return message;
}

/* The capacity is the next power of two, so it need not be stored. */
void *document_grow(struct document *doc, void *items, size_t count, size_t size)
{
	if (!count)
		return arena_alloc(&doc->arena, size);
	if (!powerof2(count))
		return items;
	return memcpy(arena_alloc(&doc->arena, 2 * count * size), items, count * size);
}

char *document_copy(struct document *doc, const char *text)
{
	return arena_copy(&doc->arena, reader_of_text(text));
}

char *document_printf(struct document *doc, const char *format, ...)
{
	char text[2 * DOCUMENT_PLACE_MAX];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	return document_copy(doc, text);
}

ProtobufCBinaryData document_bytes(struct document *doc, const void *data, size_t len)
{
	return (ProtobufCBinaryData){ len,
				      (uint8_t *)arena_copy(&doc->arena, reader_of(data, len)) };
}

bool bool_at(const json_t *json, const char *path, bool otherwise)
{
	const json_t *value = json_at(json, path);

	return value ? !json_is_false(value) : otherwise;
}

char *text_at(const json_t *json, const char *path, const char *otherwise)
{
	const char *text = json_string_value(json_at(json, path));

	return (char *)(text ? text : otherwise);
}

bool document_bool(struct document *doc, const char *path, bool otherwise)
{
	const json_t *value = document_find(doc, path).value;

	return value ? json_is_true(value) : otherwise;
}

bool is_http_token(const char *text)
{
	for (const char *c = text; *c; c++)
		if (!isalnum((uint8_t)*c) && !strchr("!#$%&'*+-.^_`|~", *c))
			return false;
	return *text;
}

static void compile(struct document *doc, const Policy *policy)
{
	size_t len = policy__get_packed_size(policy);

	if (!document_within(doc, "the compiled policy", "bytes", len, POLICY_PACKED_MAX))
		return;
	doc->packed.len = policy__pack(policy, buf_reserve(&doc->packed, len));
	if (policy_compile(buf_reader(&doc->packed), reader_of("", 0), &doc->compiled))
		document_fail(doc, "the policy is too large to compile");
}

Policy *document_build(struct document *doc, const Policy *current)
{
	Policy *policy = MESSAGE(doc, policy);

	build_rules(doc, policy);
	build_request_rules(doc, policy);
	build_secrets(doc, policy, current);
	build_settings(doc, policy);
	document_interface(doc, 0, true, true);
	if (!doc->error)
		compile(doc, policy);
	if (!doc->error)
		review_policy(doc);
	return doc->error ? NULL : policy;
}
