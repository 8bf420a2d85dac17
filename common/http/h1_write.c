/* Writes HTTP/1.1 messages. Trusts its heads, which their decoders have checked. */
#include "common/http/h1.h"

/* Room for all of a head that is neither its text nor the punctuation of its fields. */
#define HEAD_EXTRAS_MAX 192

static uint8_t *put(uint8_t *out, struct reader text)
{
	return text.len ? mempcpy(out, text.data, text.len) : out;
}

static uint8_t *put_number(uint8_t *out, uint64_t value, unsigned base)
{
	if (value >= base)
		out = put_number(out, value / base, base);
	*out = "0123456789abcdef"[value % base];
	return out + 1;
}

static uint8_t *put_field(uint8_t *out, struct reader name, struct reader value)
{
	return put(put(put(put(out, name), HTTP_TEXT(": ")), value), HTTP_TEXT("\r\n"));
}

static uint8_t *put_length(uint8_t *out, struct reader name, int64_t length)
{
	if (length < 0)
		return out;
	out = put(put(out, name), HTTP_TEXT(": "));
	return put(put_number(out, length, 10), HTTP_TEXT("\r\n"));
}

/* HTTP/2 has no reason phrase, and some clients miss the status of a reply without one. */
static struct reader reason_of(const struct http_head *head)
{
	static const struct {
		unsigned status;
		const char *phrase;
	} phrases[] = {
		{ 200, "OK" },
		{ 100, "Continue" },
		{ 201, "Created" },
		{ 204, "No Content" },
		{ 206, "Partial Content" },
		{ 301, "Moved Permanently" },
		{ 302, "Found" },
		{ 304, "Not Modified" },
		{ 400, "Bad Request" },
		{ 401, "Unauthorized" },
		{ 403, "Forbidden" },
		{ 404, "Not Found" },
		{ 429, "Too Many Requests" },
		{ 500, "Internal Server Error" },
		{ 502, "Bad Gateway" },
		{ 503, "Service Unavailable" },
	};

	if (head->reason.len)
		return head->reason;
	for (size_t i = 0; i < COUNT(phrases); i++)
		if (phrases[i].status == head->status)
			return reader_of_text(phrases[i].phrase);
	return head->status < 400 ? HTTP_TEXT("OK") : HTTP_TEXT("Error");
}

static uint8_t *put_start_line(uint8_t *out, const struct http_head *head)
{
	if (head->status) {
		out = put_number(put(out, HTTP_TEXT("HTTP/1.1 ")), head->status, 10);
		return put(put(put(out, HTTP_TEXT(" ")), reason_of(head)), HTTP_TEXT("\r\n"));
	}
	out = put(put(put(out, head->method), HTTP_TEXT(" ")), head->target);
	out = put(out, HTTP_TEXT(" HTTP/1.1\r\n"));
	if (!http_head_find(head, "host"))
		out = put_field(out, HTTP_TEXT("Host"), head->authority);
	return out;
}

static uint8_t *put_fields(uint8_t *out, const struct http_head *head, int64_t length)
{
	for (size_t i = 0; i < head->n_fields; i++) {
		const struct http_field *field = &head->fields[i];
		enum http_field_kind kind = http_field_kind(field->name);

		if (kind == HTTP_FIELD_CONTENT_LENGTH) {
			out = put_length(out, field->name, length);
			length = HTTP_LENGTH_UNKNOWN;
		} else if (kind == HTTP_FIELD_HOST && !head->status) {
			out = put_field(out, field->name, head->authority);
		} else {
			out = put_field(out, field->name, field->value);
		}
	}
	return put_length(out, HTTP_TEXT("Content-Length"), length);
}

static uint8_t *reserve(struct buf *queue, const struct http_head *head)
{
	return buf_reserve(queue, http_head_size(head) + 4 * head->n_fields + HEAD_EXTRAS_MAX);
}

void h1_write_head(struct wire *wire, const struct http_head *head, enum h1_framing framing,
		   const char *connection)
{
	struct buf *queue = wire_queue(wire);
	uint8_t *out = put_start_line(reserve(queue, head), head);

	out = put_fields(out, head, framing == H1_CHUNKED ? HTTP_LENGTH_UNKNOWN : head->length);
	if (framing == H1_CHUNKED)
		out = put(out, HTTP_TEXT("Transfer-Encoding: chunked\r\n"));
	if (head->websocket)
		out = put(out, HTTP_TEXT("Upgrade: websocket\r\nConnection: Upgrade\r\n"));
	else if (connection)
		out = put_field(out, HTTP_TEXT("Connection"), reader_of_text(connection));
	queue->len = put(out, HTTP_TEXT("\r\n")) - queue->data;
}

void h1_write_body(struct wire *wire, enum h1_framing framing, struct reader piece)
{
	if (framing == H1_CHUNKED) {
		uint8_t line[sizeof("ffffffffffffffff\r\n")];
		const uint8_t *end = put(put_number(line, piece.len, 16), HTTP_TEXT("\r\n"));

		wire_write(wire, reader_of(line, end - line));
		wire_write(wire, piece);
		wire_write(wire, HTTP_TEXT("\r\n"));
	} else if (framing == H1_RAW) {
		wire_write(wire, piece);
	}
}

void h1_write_end(struct wire *wire, enum h1_framing framing, const struct http_head *trailers)
{
	static const struct http_head none;

	if (framing != H1_CHUNKED)
		return;
	struct buf *queue = wire_queue(wire);
	uint8_t *out = put(reserve(queue, trailers ?: &none), HTTP_TEXT("0\r\n"));

	out = put_fields(out, trailers ?: &none, HTTP_LENGTH_UNKNOWN);
	queue->len = put(out, HTTP_TEXT("\r\n")) - queue->data;
}
