/* What the HTTP/1 parser makes of messages, however they are split. */
#include "common/http/h1.h"
#include "tests/unit/unit.h"

#define POST "POST / HTTP/1.1\r\nHost: a\r\n"
#define CHUNKED POST "Transfer-Encoding: chunked\r\n\r\n"

/* In a transcript, a head is in brackets, an end is "$", and a refusal is "!" and its status. */
static const struct {
	const char *claim, *input, *transcript;
} messages[] = {
	{ "order, case and values stay",
	  "GET /a%2Fb?\xc3\xa9 HTTP/1.1\r\nx-B: 1\r\nHOST:  a \r\nE:\r\n\r\n",
	  "[GET a /a%2Fb?\xc3\xa9 x-B=1 HOST=a E=]$" },
	{ "any method", "QUERY / HTTP/1.1\r\nHost: a\r\n\r\n", "[QUERY a / Host=a]$" },
	{ "pipelining", POST "Content-Length: 2\r\n\r\nhi\r\n" POST "\r\n",
	  "[POST a / Host=a Content-Length=2]hi$[POST a / Host=a]$" },
	{ "chunks and trailers",
	  CHUNKED "2;x=y\r\nhi\r\nA\r\n0123456789\r\n0\r\nT: 1\r\n\r\n" POST "\r\n",
	  "[POST a / Host=a]hi0123456789$ T=1[POST a / Host=a]$" },
	{ "hop-by-hop fields go",
	  POST "X: 1\r\nConnection: x, host, TE\r\nKeep-Alive: 5\r\nTE: gzip, trailers\r\n\r\n",
	  "[POST a / Host=a TE=trailers]$" },
	{ "h2c is no upgrade",
	  CHUNKED
	  "0\r\n\r\nGET / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n",
	  "[POST a / Host=a]$[GET a / Host=a]$" },
	{ "an upgrade with a body is none",
	  POST "Connection: Upgrade\r\nUpgrade: websocket\r\nTransfer-Encoding: chunked\r\n\r\n"
	       "1\r\nx\r\n0\r\n\r\n",
	  "[POST a / Host=a]x$" },
	{ "an absolute target", "GET http://a/b HTTP/1.1\r\nHost: A\r\n\r\n",
	  "[GET a /b Host=A]$" },
	{ "an absolute target for another host", "GET http://b/ HTTP/1.1\r\nHost: a\r\n\r\n",
	  "!400" },
	{ "no Host", "GET / HTTP/1.1\r\n\r\n", "!400" },
	{ "two Hosts", POST "Host: a\r\n\r\n", "!400" },
	{ "credentials in Host", "GET / HTTP/1.1\r\nHost: a@b\r\n\r\n", "!400" },
	{ "a fragment", "GET /a#b HTTP/1.1\r\nHost: a\r\n\r\n", "!400" },
	{ "both framings", POST "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", "!400" },
	{ "both, the other way", POST "Transfer-Encoding: chunked\r\nContent-Length: 0\r\n\r\n",
	  "!400" },
	{ "two lengths", POST "Content-Length: 1\r\nContent-Length: 1\r\n\r\n", "!400" },
	{ "a signed length", POST "Content-Length: +1\r\n\r\n", "!400" },
	{ "a huge length", POST "Content-Length: 18446744073709551615\r\n\r\n", "!400" },
	{ "another coding", POST "Transfer-Encoding: gzip, chunked\r\n\r\n", "!400" },
	{ "no coding", POST "Transfer-Encoding:\r\n\r\n", "!400" },
	{ "chunks in 1.0", "POST / HTTP/1.0\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n",
	  "!400" },
	{ "a blank before the colon", POST "Content-Length : 1\r\n\r\n", "!400" },
	{ "a folded line", POST "X: 1\r\n 2\r\n\r\n", "!400" },
	{ "a bare LF", POST "X: 1\nY: 2\r\n\r\n", "!400" },
	{ "a bare LF at the end", POST "\n", "!400" },
	{ "a bare CR", POST "X: 1\rY: 2\r\n\r\n", "!400" },
	{ "another version", "GET / HTTP/1.2\r\nHost: a\r\n\r\n", "!400" },
	{ "a chunk that runs over", CHUNKED "1\r\nxyz0\r\n\r\n", "[POST a / Host=a]x!400" },
	{ "a bare LF after a size", CHUNKED "1\nx\r\n", "[POST a / Host=a]!400" },
	{ "a size that overflows", CHUNKED "10000000000000001\r\nx", "[POST a / Host=a]!400" },
	{ "Host in trailers", CHUNKED "0\r\nHost: b\r\n\r\n", "[POST a / Host=a]!400" },
	{ "interim replies",
	  "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200\r\nContent-Length: 1\r\n\r\nx",
	  "[100][200 Content-Length=1]x$" },
	{ "304 keeps its length",
	  "HTTP/1.1 304 No\r\nContent-Length: 9\r\n\r\nHTTP/1.1 204 No\r\n\r\n",
	  "[304 Content-Length=9]$[204]$" },
	{ "a reply that ends by closing", "HTTP/1.0 200 OK\r\n\r\nabc", "[200]abc$" },
	{ "a reply cut short", "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\na",
	  "[200]a" },
	{ "a switch to h2c", "HTTP/1.1 101 Go\r\nUpgrade: h2c\r\n\r\n", "!400" },
};

static void note_fields(struct buf *out, const struct http_head *head)
{
	for (const struct http_field *f = head->fields; f < head->fields + head->n_fields; f++)
		buf_printf(out, " %.*s=%.*s", (int)f->name.len, f->name.data, (int)f->value.len,
			   f->value.data);
}

static bool note_head(struct buf *out, const struct http_head *head)
{
	if (head->status ? http_reply_check(head) : http_request_check(head)) {
		buf_add_text(out, "!400");
		return false;
	}
	if (head->status)
		buf_printf(out, "[%u", head->status);
	else
		buf_printf(out, "[%.*s %.*s %.*s", (int)head->method.len, head->method.data,
			   (int)head->authority.len, head->authority.data, (int)head->target.len,
			   head->target.data);
	note_fields(out, head);
	buf_add_text(out, "]");
	return true;
}

/* Returns false after a refusal. */
static bool note_items(struct h1_parser *parser, struct reader *in, bool eof, struct buf *out)
{
	struct h1_item item;

	for (enum h1_event event; (event = h1_parse(parser, in, eof, &item)) != H1_MORE;) {
		if (event == H1_ERROR) {
			buf_printf(out, "!%u", item.failure.status);
			return false;
		}
		if (event == H1_HEAD && !note_head(out, &item.head))
			return false;
		if (event == H1_BODY)
			buf_add(out, item.body.data, item.body.len);
		if (event == H1_END) {
			buf_add_text(out, "$");
			note_fields(out, &item.head);
			h1_parser_init(parser, parser->is_reply);
		}
	}
	return true;
}

static const char *transcribe(struct reader input, uint64_t *seed, uint32_t step, struct buf *out)
{
	AUTO_BUF struct buf pending = { 0 };
	struct h1_parser parser = { .to_head = false };

	h1_parser_init(&parser, input.data[0] == 'H');
	for (bool good = true; good && input.len;) {
		size_t len = 1 + unit_random(seed, step);
		struct reader piece = reader_take(&input, MIN(len, input.len));

		buf_add(&pending, piece.data, piece.len);
		struct reader in = buf_reader(&pending);
		good = note_items(&parser, &in, !input.len, out);
		buf_consume(&pending, pending.len - in.len);
	}
	return buf_text(out);
}

START_TEST(messages_read_the_same_however_they_are_split)
{
	for (uint64_t seed = 1, step = 1; step < 300; step++) {
		AUTO_BUF struct buf out = { 0 };
		const char *got = transcribe(reader_of_text(messages[_i].input), &seed, step, &out);

		ck_assert_msg(!strcmp(got, messages[_i].transcript), "%s: %s", messages[_i].claim,
			      got);
	}
}

START_TEST(damaged_messages_read_the_same_however_they_are_split)
{
	static const char damage[] = "\r\n \t:;,0a\x7f";

	for (uint64_t seed = 1, round = 0; round < 20000; round++) {
		AUTO_BUF struct buf input = { 0 }, whole = { 0 }, split = { 0 };

		buf_add_text(&input, messages[round % COUNT(messages)].input);
		ck_assert_ptr_nonnull(input.data);
		input.data[unit_random(&seed, input.len)] =
			damage[unit_random(&seed, sizeof(damage))];
		ck_assert_str_eq(transcribe(buf_reader(&input), &seed, 1 << 30, &whole),
				 transcribe(buf_reader(&input), &seed, 4, &split));
	}
}

START_TEST(a_head_may_fill_the_limit_but_not_pass_it)
{
	AUTO_BUF struct buf input = { 0 }, out = { 0 };
	uint64_t seed = 1;

	buf_printf(&input, POST "X: %0*d\r\n\r\n", HTTP_HEAD_MAX + _i - (int)strlen(POST) - 7, 0);
	ck_assert_uint_eq(input.len, HTTP_HEAD_MAX + _i);
	ck_assert_mem_eq(transcribe(buf_reader(&input), &seed, 9, &out), _i ? "!431" : "[POS", 4);
}

START_TEST(fields_may_fill_the_limit_but_not_pass_it)
{
	AUTO_BUF struct buf input = { 0 }, out = { 0 };
	uint64_t seed = 1;

	buf_add_text(&input, POST);
	for (int i = 1; i < HTTP_FIELDS_MAX + _i; i++)
		buf_add_text(&input, "X: 1\r\n");
	buf_add_text(&input, "\r\n");
	ck_assert_mem_eq(transcribe(buf_reader(&input), &seed, 9, &out), _i ? "!431" : "[POS", 4);
}

START_TEST(a_control_character_is_refused_anywhere_in_a_value)
{
	static const uint8_t fillers[] = { ' ', '~', '\t', 0x80, 0xff };
	uint8_t value[19];
	struct http_field field = { HTTP_TEXT("x"), reader_of(value, sizeof(value)) };
	struct http_head trailers = { .fields = &field, .n_fields = 1 };

	for (size_t filler = 0; filler < COUNT(fillers); filler++) {
		for (size_t n = 0; n < sizeof(value) * 256; n++) {
			uint8_t byte = n;
			bool control = (byte < ' ' && byte != '\t') || byte == 0x7f;

			memset(value, fillers[filler], sizeof(value));
			value[n / 256] = byte;
			ck_assert((http_trailers_check(&trailers) != NULL) == control);
		}
	}
}
END_TEST

void unit_add_tests(TCase *tests)
{
	tcase_add_test(tests, a_control_character_is_refused_anywhere_in_a_value);
	tcase_add_loop_test(tests, messages_read_the_same_however_they_are_split, 0,
			    COUNT(messages));
	tcase_add_test(tests, damaged_messages_read_the_same_however_they_are_split);
	tcase_add_loop_test(tests, a_head_may_fill_the_limit_but_not_pass_it, 0, 2);
	tcase_add_loop_test(tests, fields_may_fill_the_limit_but_not_pass_it, 0, 2);
}
