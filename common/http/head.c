/* Checks and copies heads. Distrusts every byte of them. */
#include "common/http/head.h"

#include <stdio.h>

#define LENGTH_DIGITS_MAX 18

static uint8_t lower(uint8_t c)
{
	return c >= 'A' && c <= 'Z' ? c | 0x20 : c;
}

bool http_text_is(struct reader text, const char *word)
{
	for (size_t i = 0; i < text.len; i++)
		if (!word[i] || lower(text.data[i]) != (uint8_t)word[i])
			return false;
	return !word[text.len];
}

bool http_same_text(struct reader a, struct reader b)
{
	for (size_t i = 0; i < MIN(a.len, b.len); i++)
		if (lower(a.data[i]) != lower(b.data[i]))
			return false;
	return a.len == b.len;
}

bool http_text_has(struct reader text, const char *word)
{
	for (size_t at = 0, len = strlen(word); at + len <= text.len; at++)
		if (http_text_is(reader_of(text.data + at, len), word))
			return true;
	return false;
}

bool http_is_token_char(uint8_t c)
{
	/* One bit for each letter, each digit and each of !#$%&'*+-.^_`|~ */
	static const uint64_t tokens[4] = { 0x03ff6cfa00000000, 0x57ffffffc7fffffe };

	return tokens[c / 64] >> c % 64 & 1;
}

struct reader http_list_next(struct reader *list)
{
	const uint8_t *comma = list->len ? memchr(list->data, ',', list->len) : NULL;
	struct reader item = reader_take(list, comma ? (size_t)(comma - list->data) : list->len);

	if (comma)
		reader_u8(list);
	return http_trim(item);
}

bool http_list_has(struct reader list, const char *word)
{
	while (list.len)
		if (http_text_is(http_list_next(&list), word))
			return true;
	return false;
}

enum http_field_kind http_field_kind(struct reader name)
{
	// clang-format off
#define KNOWN(text, kind) { text, sizeof(text) - 1, HTTP_FIELD_##kind }
	// clang-format on
	static const struct {
		const char *name;
		size_t len;
		enum http_field_kind kind;
	} known[] = {
		KNOWN("host", HOST),
		KNOWN("content-length", CONTENT_LENGTH),
		KNOWN("te", TE),
		KNOWN("connection", CONNECTION),
		KNOWN("transfer-encoding", TRANSFER_ENCODING),
		KNOWN("upgrade", UPGRADE),
		KNOWN("keep-alive", HOP_BY_HOP),
		KNOWN("proxy-connection", HOP_BY_HOP),
		KNOWN("http2-settings", HOP_BY_HOP),
	};

#pragma GCC unroll 9
	for (size_t i = 0; i < COUNT(known); i++)
		if (name.len == known[i].len && http_text_is(name, known[i].name))
			return known[i].kind;
	return HTTP_FIELD_OTHER;
}

int64_t http_length_parse(struct reader value)
{
	int64_t length = 0;

	if (!value.len || value.len > LENGTH_DIGITS_MAX)
		return HTTP_LENGTH_UNKNOWN;
	for (size_t i = 0; i < value.len; i++) {
		if (value.data[i] < '0' || value.data[i] > '9')
			return HTTP_LENGTH_UNKNOWN;
		length = length * 10 + (value.data[i] - '0');
	}
	return length;
}

const struct http_field *http_head_find(const struct http_head *head, const char *name)
{
	size_t len = strlen(name);

	for (size_t i = 0; i < head->n_fields; i++)
		if (head->fields[i].name.len == len && http_text_is(head->fields[i].name, name))
			return &head->fields[i];
	return NULL;
}

static bool is_token(struct reader text)
{
	bool good = text.len > 0;

	for (size_t i = 0; i < text.len; i++)
		good &= http_is_token_char(text.data[i]);
	return good;
}

/* Whether any of eight bytes is below a space, or is DEL. */
static bool has_control(const uint8_t *bytes)
{
	const uint64_t ones = UINT64_MAX / 255;
	uint64_t word;

	memcpy(&word, bytes, sizeof(word));
	return ((word - ' ' * ones) | ((word ^ 0x7f * ones) - ones)) & ~word & 0x80 * ones;
}

static bool is_text(struct reader text)
{
	size_t i = 0;

	while (i + sizeof(uint64_t) <= text.len && !has_control(text.data + i))
		i += sizeof(uint64_t);
	for (; i < text.len; i++)
		if ((text.data[i] < ' ' && text.data[i] != '\t') || text.data[i] == 0x7f)
			return false;
	return true;
}

static bool is_word(struct reader text)
{
	for (size_t i = 0; i < text.len; i++)
		if (text.data[i] <= ' ' || text.data[i] == 0x7f)
			return false;
	return true;
}

static bool is_authority(struct reader text)
{
	for (size_t i = 0; i < text.len; i++) {
		uint8_t c = text.data[i];

		if (!http_is_token_char(c) && c != ':' && c != '[' && c != ']')
			return false;
	}
	return true;
}

size_t http_head_size(const struct http_head *head)
{
	size_t size = head->method.len + head->authority.len + head->target.len + head->reason.len;

	for (size_t i = 0; i < head->n_fields; i++)
		size += head->fields[i].name.len + head->fields[i].value.len;
	return size;
}

const char *http_head_excess(const char *what, size_t got, size_t max)
{
	static char reason[96];

	snprintf(reason, sizeof(reason), "head exceeds maximum %s: got %zu, max %zu", what, got,
		 max);
	return reason;
}

/* `once` has a bit for each kind of special field that may appear. */
static const char *check_fields(const struct http_head *head, unsigned once)
{
	if (head->n_fields > HTTP_FIELDS_MAX)
		return "too many header fields";
	if (http_head_size(head) > HTTP_HEAD_MAX)
		return "the head is too large";
	for (size_t i = 0; i < head->n_fields; i++) {
		const struct http_field *field = &head->fields[i];
		enum http_field_kind kind = http_field_kind(field->name);

		if (!is_token(field->name))
			return "invalid header name";
		if (!is_text(field->value))
			return "control character in a header value";
		if (kind == HTTP_FIELD_OTHER)
			continue;
		if (!(once & 1U << kind) ||
		    (kind == HTTP_FIELD_TE && !http_text_is(field->value, "trailers")))
			return "repeated or misplaced Host, Content-Length or hop-by-hop header";
		once &= ~(1U << kind);
	}
	return NULL;
}

static const char *check_framing(const struct http_head *head)
{
	if (head->length < HTTP_LENGTH_UNKNOWN)
		return "invalid Content-Length";
	if (head->websocket && (head->bodiless || head->length != HTTP_LENGTH_UNKNOWN))
		return "a WebSocket handshake has a body";
	return NULL;
}

static bool is_target(const struct http_head *head)
{
	if (reader_equals(head->target, "*"))
		return reader_equals(head->method, "OPTIONS");
	/* Servers disagree on whether a fragment is part of the path. */
	return head->target.len && head->target.data[0] == '/' && is_word(head->target) &&
	       !memchr(head->target.data, '#', head->target.len);
}

const char *http_request_check(const struct http_head *head)
{
	const unsigned once =
		1U << HTTP_FIELD_HOST | 1U << HTTP_FIELD_CONTENT_LENGTH | 1U << HTTP_FIELD_TE;

	if (head->status || !is_token(head->method))
		return "invalid method";
	if (!is_target(head))
		return "invalid request target";
	if (!head->authority.len || !is_authority(head->authority))
		return "missing or invalid Host";
	if (head->bodiless && head->length > 0)
		return "Content-Length without a body";
	if (head->websocket && !reader_equals(head->method, "GET"))
		return "a WebSocket handshake is not a GET";
	return check_framing(head) ?: check_fields(head, once);
}

const char *http_reply_check(const struct http_head *head)
{
	if (head->status < 100 || head->status > 999 || !is_text(head->reason))
		return "invalid status";
	if (head->websocket != (head->status == 101))
		return "a switch to a protocol that was not asked for";
	return check_framing(head)
		       ?: check_fields(head,
				       1U << HTTP_FIELD_HOST | 1U << HTTP_FIELD_CONTENT_LENGTH);
}

const char *http_trailers_check(const struct http_head *trailers)
{
	return check_fields(trailers, 0);
}

static void move_text(struct reader *text, uint8_t **space)
{
	if (text->len)
		memcpy(*space, text->data, text->len);
	text->data = *space;
	*space += text->len;
}

struct http_head *http_head_copy(const struct http_head *head)
{
	if (!head)
		return NULL;
	struct http_head *copy = xmalloc(sizeof(*head) + head->n_fields * sizeof(*head->fields) +
					 http_head_size(head));

	*copy = *head;
	copy->fields = (struct http_field *)(copy + 1);
	uint8_t *space = (uint8_t *)(copy->fields + head->n_fields);
	move_text(&copy->method, &space);
	move_text(&copy->authority, &space);
	move_text(&copy->target, &space);
	move_text(&copy->reason, &space);
	for (size_t i = 0; i < head->n_fields; i++) {
		copy->fields[i] = head->fields[i];
		move_text(&copy->fields[i].name, &space);
		move_text(&copy->fields[i].value, &space);
	}
	return copy;
}
