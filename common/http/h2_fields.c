/* Turns HTTP/2 header blocks into heads and back. Distrusts the blocks' size and content. */
#include "common/http/h2.h"

#define PSEUDO_FIELDS_MAX 4

void h2_block_add(struct h2_session *session, struct reader name, struct reader value)
{
	session->block_size += name.len + value.len;
	session->block_fields++;
	if (session->block_size > HTTP_HEAD_MAX || session->block_fields > HTTP_FIELDS_MAX)
		return;
	uint32_t lengths[2] = { name.len, value.len };
	uint8_t *out = buf_reserve(&session->block, sizeof(lengths) + name.len + value.len);

	out = mempcpy(mempcpy(out, lengths, sizeof(lengths)), name.data, name.len);
	session->block.len = (uint8_t *)mempcpy(out, value.data, value.len) - session->block.data;
}

static struct http_field take_field(struct reader *block)
{
	struct http_field field;
	uint32_t lengths[2];

	reader_copy(block, lengths, sizeof(lengths));
	field.name = reader_take(block, lengths[0]);
	field.value = http_trim(reader_take(block, lengths[1]));
	return field;
}

/* nghttp2 has checked which of them may appear, and that each does so once. */
static void read_pseudo_field(struct http_field field, struct http_head *head)
{
	if (reader_equals(field.name, ":method"))
		head->method = field.value;
	else if (reader_equals(field.name, ":path"))
		head->target = field.value;
	else if (reader_equals(field.name, ":authority"))
		head->authority = field.value;
	else if (reader_equals(field.name, ":status"))
		head->status = http_length_parse(field.value);
}

/* HTTP/1 allows one Cookie, where HTTP/2 clients send a field for each crumb. */
static void join_cookie(struct http_field *cookie, struct reader crumb)
{
	static uint8_t joined[HTTP_HEAD_MAX];

	if (cookie->value.data != joined)
		memcpy(joined, cookie->value.data, cookie->value.len);
	memcpy(mempcpy(joined + cookie->value.len, "; ", 2), crumb.data, crumb.len);
	cookie->value = reader_of(joined, cookie->value.len + 2 + crumb.len);
}

bool h2_block_read(struct h2_session *session, struct http_head *head)
{
	static struct http_field fields[HTTP_FIELDS_MAX];
	struct reader block = buf_reader(&session->block);
	struct http_field *cookie = NULL;

	*head = (struct http_head){ .fields = fields, .length = HTTP_LENGTH_UNKNOWN };
	if (session->block_size > HTTP_HEAD_MAX || session->block_fields > HTTP_FIELDS_MAX)
		return false;
	while (block.len) {
		struct http_field field = take_field(&block);
		enum http_field_kind kind = http_field_kind(field.name);
		bool is_cookie = reader_equals(field.name, "cookie");

		if (field.name.len && field.name.data[0] == ':') {
			read_pseudo_field(field, head);
		} else if (is_cookie && cookie) {
			join_cookie(cookie, field.value);
		} else if (kind < HTTP_FIELD_TE || (kind == HTTP_FIELD_TE && head->method.len)) {
			cookie = is_cookie ? &fields[head->n_fields] : cookie;
			fields[head->n_fields++] = field;
		}
		if (kind == HTTP_FIELD_CONTENT_LENGTH)
			head->length = http_length_parse(field.value);
	}
	return true;
}

/* nghttp2 copies the text, and puts the name in lower case. */
static nghttp2_nv pair(struct reader name, struct reader value)
{
	return (nghttp2_nv){ (uint8_t *)name.data, (uint8_t *)value.data, name.len, value.len,
			     NGHTTP2_NV_FLAG_NONE };
}

static nghttp2_nv number_pair(struct reader name, uint64_t value, struct buf *space)
{
	buf_consume(space, space->len);
	buf_add_decimal(space, value);
	return pair(name, buf_reader(space));
}

struct h2_fields h2_fields_of(const struct http_head *head, bool tls)
{
	static struct buf list, status, length;
	nghttp2_nv *first = (nghttp2_nv *)buf_reserve(
		&list, (PSEUDO_FIELDS_MAX + head->n_fields + 1) * sizeof(nghttp2_nv));
	nghttp2_nv *next = first;
	bool length_due = head->length >= 0 && (head->status || head->method.len);

	if (head->status) {
		*next++ = number_pair(HTTP_TEXT(":status"), head->status, &status);
		length_due &= head->status >= 200 && head->status != 204;
	} else if (head->method.len) {
		*next++ = pair(HTTP_TEXT(":method"), head->method);
		*next++ = pair(HTTP_TEXT(":scheme"), tls ? HTTP_TEXT("https") : HTTP_TEXT("http"));
		*next++ = pair(HTTP_TEXT(":authority"), head->authority);
		*next++ = pair(HTTP_TEXT(":path"), head->target);
	}
	for (size_t i = 0; i < head->n_fields; i++) {
		const struct http_field *field = &head->fields[i];
		enum http_field_kind kind = http_field_kind(field->name);

		if (kind == HTTP_FIELD_CONTENT_LENGTH && length_due) {
			*next++ = number_pair(field->name, head->length, &length);
			length_due = false;
		} else if (kind == HTTP_FIELD_OTHER || kind == HTTP_FIELD_TE) {
			*next++ = pair(field->name, field->value);
		}
	}
	if (length_due)
		*next++ = number_pair(HTTP_TEXT("content-length"), head->length, &length);
	return (struct h2_fields){ first, next - first };
}
