/*
 * Parses HTTP/1 requests and replies. Distrusts both the guest and origins.
 *
 * llhttp checks the fields' syntax and the framing, and finds where heads and chunks end. A head
 * stays in the input until it is whole, and is then cut into fields where it lies, with no copy.
 * The start line is read here, because llhttp knows only a fixed list of methods and refuses the
 * bytes above 127 that real clients put in a query.
 */
#include "common/http/h1.h"

#define CONNECTION_OPTIONS_MAX 16

/* What a head's hop-by-hop fields said. */
struct hops {
	struct reader named[CONNECTION_OPTIONS_MAX]; /* other fields that Connection names */
	size_t n_named;
	bool close, keep_alive, upgrade, websocket, chunked;
};

static struct http_field fields[HTTP_FIELDS_MAX];

static int pause_here(UNUSED llhttp_t *llhttp)
{
	return HPE_PAUSED;
}

static const llhttp_settings_t settings = {
	.on_headers_complete = pause_here,
	.on_chunk_header = pause_here,
	.on_message_complete = pause_here,
};

void h1_parser_init(struct h1_parser *parser, bool is_reply)
{
	parser->state = H1_START_LINE;
	parser->seen = 0;
	parser->is_reply = is_reply;
}

static enum h1_event refuse(struct h1_item *item, unsigned status, const char *code,
			    const char *reason)
{
	item->failure = *HTTP_FAILURE(status, code, reason);
	return H1_ERROR;
}

static enum h1_event malformed(struct h1_item *item, const char *reason)
{
	return refuse(item, 400, "bad_request", reason);
}

static enum h1_event too_large(struct h1_item *item, const char *what, size_t got, size_t max)
{
	return refuse(item, 431, "head_too_large", http_head_excess(what, got, max));
}

/* Up to `stop`, which is skipped. Fails if there is none. */
static inline struct reader take_until(struct reader *in, uint8_t stop)
{
	const uint8_t *found = in->len ? memchr(in->data, stop, in->len) : NULL;
	struct reader part = reader_take(in, found ? (size_t)(found - in->data) : SIZE_MAX);

	reader_u8(in);
	return part;
}

static inline struct reader take_line(struct reader *in)
{
	struct reader line = take_until(in, '\n');

	if (!line.len || line.data[line.len - 1] != '\r')
		return reader_take(in, SIZE_MAX);
	line.len--;
	return line;
}

/* Advances `in` to where llhttp paused or to its end. Returns HPE_PAUSED, HPE_OK or an error. */
static llhttp_errno_t feed(struct h1_parser *parser, struct reader *in)
{
	const char *text = (const char *)in->data;
	llhttp_errno_t result = llhttp_execute(&parser->llhttp, text, in->len);

	if (result == HPE_PAUSED) {
		reader_take(in, llhttp_get_error_pos(&parser->llhttp) - text);
		llhttp_resume(&parser->llhttp);
	} else {
		reader_take(in, in->len);
	}
	return result;
}

/* Takes the head or the trailers off `in`, once they are whole. */
static enum h1_event take_block(struct h1_parser *parser, struct reader *in, struct reader *block,
				struct h1_item *item)
{
	struct reader rest = reader_of(in->data + parser->seen, in->len - parser->seen);
	llhttp_errno_t result = feed(parser, &rest);

	parser->seen = in->len - rest.len;
	if (result != HPE_OK && result != HPE_PAUSED)
		return malformed(item, llhttp_get_error_reason(&parser->llhttp));
	if (parser->seen > HTTP_HEAD_MAX)
		return too_large(item, "size", parser->seen, HTTP_HEAD_MAX);
	if (result == HPE_OK)
		return H1_MORE;
	*block = reader_take(in, parser->seen);
	return H1_HEAD;
}

static enum h1_event cut_fields(struct reader block, struct h1_item *item)
{
	item->head.fields = fields;
	for (struct reader line; (line = take_line(&block)).len;) {
		/* llhttp joins folded lines, which the next hop might read as two fields. */
		if (line.data[0] == ' ' || line.data[0] == '\t')
			return malformed(item, "folded header line");
		if (item->head.n_fields == HTTP_FIELDS_MAX)
			return too_large(item, "fields", HTTP_FIELDS_MAX + 1, HTTP_FIELDS_MAX);
		struct http_field *field = &fields[item->head.n_fields++];
		field->name = take_until(&line, ':');
		field->value = http_trim(line);
	}
	return reader_done(&block) ? H1_HEAD : malformed(item, "a line does not end with CRLF");
}

static const char *read_connection(struct reader list, struct hops *hops)
{
	while (list.len) {
		struct reader option = http_list_next(&list);

		if (http_text_is(option, "close"))
			hops->close = true;
		else if (http_text_is(option, "keep-alive"))
			hops->keep_alive = true;
		else if (http_text_is(option, "upgrade"))
			hops->upgrade = true;
		else if (hops->n_named == CONNECTION_OPTIONS_MAX)
			return "too many options in Connection";
		else if (http_field_kind(option) == HTTP_FIELD_OTHER)
			hops->named[hops->n_named++] = option;
	}
	return NULL;
}

/* Notes what a field means, and clears its name if it goes no further. */
static const char *read_field(struct http_field *field, struct http_head *head, struct hops *hops)
{
	switch (http_field_kind(field->name)) {
	case HTTP_FIELD_OTHER:
		return NULL;
	case HTTP_FIELD_HOST:
		head->authority = field->value;
		return NULL;
	case HTTP_FIELD_CONTENT_LENGTH:
		head->length = http_length_parse(field->value);
		return head->length < 0 ? "invalid Content-Length" : NULL;
	case HTTP_FIELD_TE:
		if (head->status || !http_list_has(field->value, "trailers"))
			break;
		field->value = HTTP_TEXT("trailers");
		return NULL;
	case HTTP_FIELD_CONNECTION:
		field->name.data = NULL;
		return read_connection(field->value, hops);
	case HTTP_FIELD_TRANSFER_ENCODING:
		if (hops->chunked || !http_text_is(field->value, "chunked"))
			return "Transfer-Encoding is not just chunked";
		hops->chunked = true;
		break;
	case HTTP_FIELD_UPGRADE:
		hops->websocket = http_text_is(field->value, "websocket");
		break;
	case HTTP_FIELD_HOP_BY_HOP:
		break;
	}
	field->name.data = NULL;
	return NULL;
}

static bool is_named(const struct hops *hops, struct reader name)
{
	for (size_t i = 0; i < hops->n_named; i++)
		if (http_same_text(hops->named[i], name))
			return true;
	return false;
}

static const char *remove_hops(struct http_head *head, struct hops *hops)
{
	size_t kept = 0;

	for (size_t i = 0; i < head->n_fields; i++) {
		const char *error = read_field(&head->fields[i], head, hops);

		if (error)
			return error;
	}
	for (size_t i = 0; i < head->n_fields; i++)
		if (head->fields[i].name.data && !is_named(hops, head->fields[i].name))
			head->fields[kept++] = head->fields[i];
	head->n_fields = kept;
	return NULL;
}

static bool read_version(struct h1_parser *parser, struct reader version)
{
	parser->old = reader_equals(version, "HTTP/1.0");
	return parser->old || reader_equals(version, "HTTP/1.1");
}

static bool read_start_line(struct h1_parser *parser, struct reader line, struct http_head *head)
{
	*head = (struct http_head){ .length = HTTP_LENGTH_UNKNOWN };
	if (!parser->is_reply) {
		head->method = take_until(&line, ' ');
		head->target = take_until(&line, ' ');
		return read_version(parser, line);
	}
	struct reader version = take_until(&line, ' ');
	int64_t status = http_length_parse(reader_take(&line, 3));
	bool spaced = !line.len || reader_u8(&line) == ' ';

	head->status = status;
	head->reason = line;
	return status >= 100 && spaced && read_version(parser, version);
}

/* Turns "http://host/path" into "/path". */
static const char *read_absolute_target(struct http_head *head)
{
	struct reader rest = head->target;
	struct reader scheme = take_until(&rest, ':');

	if ((!http_text_is(scheme, "http") && !http_text_is(scheme, "https")) ||
	    !reader_equals(reader_take(&rest, 2), "//"))
		return NULL;
	const uint8_t *slash = memchr(rest.data, '/', rest.len);
	struct reader host = reader_take(&rest, slash ? (size_t)(slash - rest.data) : rest.len);
	if (head->authority.len && !http_same_text(host, head->authority))
		return "the request target and Host name different hosts";
	head->authority = host;
	head->target = rest.len ? rest : HTTP_TEXT("/");
	return NULL;
}

static const char *frame_request(struct h1_parser *parser, struct http_head *head,
				 const struct hops *hops)
{
	head->bodiless = !hops->chunked && head->length <= 0;
	head->websocket = hops->upgrade && hops->websocket && head->bodiless && !parser->old &&
			  reader_equals(head->method, "GET");
	if (reader_equals(head->method, "CONNECT")) {
		head->authority = head->target;
		head->target = HTTP_TEXT("/");
		parser->keep_alive = false;
	}
	return head->target.len && head->target.data[0] != '/' ? read_absolute_target(head) : NULL;
}

static void frame_reply(struct h1_parser *parser, struct http_head *head, const struct hops *hops)
{
	head->authority = reader_of(NULL, 0);
	head->websocket = head->status == 101 && hops->websocket;
	head->bodiless = parser->to_head || head->length == 0 || head->status < 200 ||
			 http_status_is_bodiless(head->status);
}

static void start_body(struct h1_parser *parser, struct http_head *head, bool chunked)
{
	if (head->websocket) {
		head->bodiless = false;
		head->length = HTTP_LENGTH_UNKNOWN;
		parser->state = H1_DONE;
	} else if (http_is_interim(head)) {
		h1_parser_init(parser, true);
	} else if (head->bodiless || head->length > 0) {
		parser->left = head->bodiless ? 0 : head->length;
		parser->state = H1_COUNTED;
	} else if (chunked) {
		parser->state = H1_CHUNK_LINE;
	} else {
		parser->keep_alive = false;
		parser->state = H1_UNTIL_EOF;
	}
}

static enum h1_event parse_fields(struct h1_parser *parser, struct reader *in, struct h1_item *item)
{
	struct http_head *head = &item->head;
	struct hops hops = { .n_named = 0 };
	struct reader block;
	enum h1_event event = take_block(parser, in, &block, item);

	if (event != H1_HEAD)
		return event;
	read_start_line(parser, take_line(&block), head);
	if (cut_fields(block, item) == H1_ERROR)
		return H1_ERROR;
	const char *error = remove_hops(head, &hops);
	if (error)
		return malformed(item, error);
	if (hops.chunked && (parser->old || head->length >= 0))
		return malformed(item, "Transfer-Encoding with Content-Length or HTTP/1.0");
	parser->keep_alive = !hops.close && (!parser->old || hops.keep_alive);
	if (parser->is_reply)
		frame_reply(parser, head, &hops);
	else if ((error = frame_request(parser, head, &hops)))
		return malformed(item, error);
	start_body(parser, head, hops.chunked);
	return H1_HEAD;
}

/* llhttp as it stands after a first line that lets the fields alone decide on the framing. */
static void skip_start_line(struct h1_parser *parser)
{
	static llhttp_t skipped;

	if (!skipped.settings) {
		llhttp_init(&parser->llhttp, HTTP_REQUEST, &settings);
		feed(parser, &HTTP_TEXT("PUT / HTTP/1.1\r\n"));
		skipped = parser->llhttp;
	}
	parser->llhttp = skipped;
}

static enum h1_event parse_start_line(struct h1_parser *parser, struct reader *in,
				      struct h1_item *item)
{
	while (in->len && (in->data[0] == '\r' || in->data[0] == '\n'))
		reader_u8(in);
	if (!memchr(in->data + parser->seen, '\n', in->len - parser->seen)) {
		parser->seen = in->len;
		return in->len > HTTP_HEAD_MAX ? too_large(item, "size", in->len, HTTP_HEAD_MAX)
					       : H1_MORE;
	}
	struct reader rest = *in;
	if (!read_start_line(parser, take_line(&rest), &item->head))
		return malformed(item, "the first line is not HTTP/1.0 or HTTP/1.1 ending in CRLF");
	parser->seen = in->len - rest.len;
	parser->state = H1_FIELDS;
	skip_start_line(parser);
	return parse_fields(parser, in, item);
}

static enum h1_event end_message(struct h1_parser *parser, struct h1_item *item)
{
	parser->state = H1_DONE;
	item->head = (struct http_head){ 0 };
	return H1_END;
}

static enum h1_event parse_trailers(struct h1_parser *parser, struct reader *in,
				    struct h1_item *item)
{
	struct reader block;
	enum h1_event event = take_block(parser, in, &block, item);

	if (event != H1_HEAD)
		return event;
	end_message(parser, item);
	if (cut_fields(block, item) == H1_ERROR)
		return H1_ERROR;
	const char *error = http_trailers_check(&item->head);
	return error ? malformed(item, error) : H1_END;
}

static enum h1_event take_body(struct h1_parser *parser, struct reader *in, struct h1_item *item)
{
	item->body = reader_take(in, MIN(parser->left, in->len));
	parser->left -= item->body.len;
	return item->body.len ? H1_BODY : H1_MORE;
}

static enum h1_event parse_chunk_data(struct h1_parser *parser, struct reader *in,
				      struct h1_item *item)
{
	if (take_body(parser, in, item) == H1_MORE)
		return H1_MORE;
	struct reader skipped = item->body;
	feed(parser, &skipped);
	if (!parser->left)
		parser->state = H1_CHUNK_LINE;
	return H1_BODY;
}

static enum h1_event parse_chunk_line(struct h1_parser *parser, struct reader *in,
				      struct h1_item *item)
{
	llhttp_errno_t result = feed(parser, in);

	if (result == HPE_OK)
		return H1_MORE;
	if (result != HPE_PAUSED)
		return malformed(item, llhttp_get_error_reason(&parser->llhttp));
	parser->left = parser->llhttp.content_length;
	parser->seen = 0;
	parser->state = parser->left ? H1_CHUNK_DATA : H1_TRAILERS;
	return parser->left ? parse_chunk_data(parser, in, item) : parse_trailers(parser, in, item);
}

enum h1_event h1_parse(struct h1_parser *parser, struct reader *in, bool eof, struct h1_item *item)
{
	switch (parser->state) {
	case H1_START_LINE:
		return parse_start_line(parser, in, item);
	case H1_FIELDS:
		return parse_fields(parser, in, item);
	case H1_COUNTED:
		return parser->left ? take_body(parser, in, item) : end_message(parser, item);
	case H1_CHUNK_LINE:
		return parse_chunk_line(parser, in, item);
	case H1_CHUNK_DATA:
		return parse_chunk_data(parser, in, item);
	case H1_TRAILERS:
		return parse_trailers(parser, in, item);
	case H1_UNTIL_EOF:
		parser->left = in->len;
		return eof && !in->len ? end_message(parser, item) : take_body(parser, in, item);
	case H1_DONE:
		break;
	}
	return H1_MORE;
}

void h1_send_item(struct http_stream *stream, enum h1_event event, const struct h1_item *item)
{
	if (event == H1_BODY)
		http_send_body(stream, item->body);
	else
		http_send_end(stream, item->head.n_fields ? &item->head : NULL);
}
