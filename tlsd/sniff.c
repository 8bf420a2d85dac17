/* Tells TLS from HTTP from all else, and finds the SNI. Distrusts the guest. */
#include "tlsd/sniff.h"

#include <errno.h>

#include "common/addr.h"
#include "common/http/head.h"

#define RECORD_CHANGE_CIPHER 20
#define RECORD_ALERT 21
#define RECORD_HANDSHAKE 22
#define RECORD_DATA 23
#define RECORD_HEADER_SIZE 5
/* Go's server takes any record version below this for TLS. */
#define RECORD_MAJOR_LIMIT 0x10
#define HANDSHAKE_CLIENT_HELLO 1
#define HELLO_VERSION_AND_RANDOM 34
#define EXTENSION_SERVER_NAME 0
#define SNI_HOST_NAME 0
#define SSLV2_HEADER 0x80
/* What follows the length: the message's type, and the major version. */
#define SSLV2_HELLO_FOR_TLS "\1\3"
#define HTTP2_SETTINGS_NO_FLAGS 0x0400
#define HTTP2_SETTING_SIZE 6

/* Some clients put an address there, which names nothing. */
static bool is_address(struct reader name)
{
	char text[INET6_ADDRSTRLEN] = "";
	struct addr addr;

	if (name.len >= sizeof(text) || memchr(name.data, '\0', name.len))
		return false;
	reader_copy(&name, text, name.len);
	return addr_parse(text, &addr) == 0;
}

/* Exactly one name: given two, we and the origin could act on different ones. */
static int sni_parse(struct reader extension, struct hostname *out)
{
	struct reader list = reader_vec16(&extension);
	uint8_t type = reader_u8(&list);
	struct reader name = reader_vec16(&list);

	if (!reader_done(&extension) || !reader_done(&list) || type != SNI_HOST_NAME)
		return -EBADMSG;
	return is_address(name) ? 0 : hostname_parse(name, out);
}

static int hello_parse(struct reader hello, struct hostname *sni)
{
	bool named = false;

	*sni = (struct hostname){ 0 };
	reader_take(&hello, HELLO_VERSION_AND_RANDOM);
	reader_vec8(&hello);  /* session */
	reader_vec16(&hello); /* ciphers */
	reader_vec8(&hello);  /* compression */
	if (reader_done(&hello))
		return 0;
	struct reader extensions = reader_vec16(&hello);
	while (extensions.len) {
		uint16_t type = reader_u16(&extensions);
		struct reader body = reader_vec16(&extensions);

		if (type != EXTENSION_SERVER_NAME)
			continue;
		if (named || sni_parse(body, sni))
			return -EBADMSG;
		named = true;
	}
	return reader_done(&extensions) && reader_done(&hello) ? 0 : -EBADMSG;
}

static enum sniffed judge_hello(const struct sniffer *sniffer, struct hostname *sni)
{
	struct reader handshake = buf_reader(&sniffer->hello);

	if (!handshake.len)
		return SNIFFED_NOTHING_YET;
	if (reader_u8(&handshake) != HANDSHAKE_CLIENT_HELLO)
		return SNIFFED_OPAQUE;
	size_t len = reader_uint(&handshake, 3);
	struct reader hello = reader_take(&handshake, len);
	if (reader_failed(hello))
		return len > SNIFF_MAX ? SNIFFED_MALFORMED : SNIFFED_NOTHING_YET;
	return hello_parse(hello, sni) ? SNIFFED_MALFORMED : SNIFFED_TLS;
}

static bool could_be_record(struct reader header)
{
	uint8_t type = reader_u8(&header);

	return type >= RECORD_CHANGE_CIPHER && type <= RECORD_DATA &&
	       reader_u8(&header) < RECORD_MAJOR_LIMIT;
}

/* Servers skip a warning, a ChangeCipherSpec or an empty record ahead of the hello. */
static bool is_skippable(uint8_t type, size_t len)
{
	return !len || (type == RECORD_ALERT && len == 2) ||
	       (type == RECORD_CHANGE_CIPHER && len == 1);
}

/* Takes a record's header, or a whole record that is skipped. Fails `rest` if it needs more. */
static bool take_record(struct sniffer *sniffer, struct reader *rest)
{
	if (!could_be_record(*rest))
		return false;
	struct reader header = reader_take(rest, RECORD_HEADER_SIZE);
	uint8_t type = reader_u8(&header);
	reader_u16(&header);
	size_t len = reader_u16(&header);

	if (type == RECORD_HANDSHAKE)
		sniffer->in_record = len;
	else if (is_skippable(type, len))
		reader_take(rest, len);
	else
		return false;
	return true;
}

static enum sniffed sniff_tls(struct sniffer *sniffer, struct reader bytes, struct hostname *sni)
{
	struct reader rest = reader_of(bytes.data + sniffer->seen, bytes.len - sniffer->seen);
	enum sniffed verdict = SNIFFED_NOTHING_YET;

	while (rest.len && verdict == SNIFFED_NOTHING_YET) {
		if (sniffer->in_record) {
			struct reader part = reader_take(&rest, MIN(sniffer->in_record, rest.len));

			sniffer->in_record -= part.len;
			buf_add(&sniffer->hello, part.data, part.len);
			verdict = judge_hello(sniffer, sni);
		} else if (!take_record(sniffer, &rest)) {
			return sniffer->hello.len ? SNIFFED_MALFORMED : SNIFFED_OPAQUE;
		}
		if (!reader_failed(rest))
			sniffer->seen = bytes.len - rest.len;
	}
	return verdict;
}

/* OpenSSL's servers take a hello in SSLv2's format for the start of TLS. */
static enum sniffed sniff_sslv2(struct reader bytes)
{
	reader_u16(&bytes);
	for (const char *next = SSLV2_HELLO_FOR_TLS; *next; next++)
		if (reader_u8(&bytes) != (uint8_t)*next)
			return reader_failed(bytes) ? SNIFFED_NOTHING_YET : SNIFFED_OPAQUE;
	return SNIFFED_MALFORMED;
}

static bool is_space(uint8_t c)
{
	return c == ' ' || (c >= '\t' && c <= '\r');
}

/* The line ends at `end`; if it is `cut` there by a control byte, the version is out of sight. */
static enum sniffed judge_line(const struct sniffer *sniffer, struct reader bytes, size_t end,
			       bool cut)
{
	if (sniffer->part != LINE_AFTER_METHOD)
		return SNIFFED_OPAQUE;
	struct reader method = reader_of(bytes.data + sniffer->method_at,
					 sniffer->method_end - sniffer->method_at);
	struct reader rest =
		http_trim(reader_of(bytes.data + sniffer->method_end, end - sniffer->method_end));
	bool has_target = (rest.len && rest.data[0] == '/') || http_text_has(rest, "://");

	if (reader_equals(reader_of(bytes.data, end), "PRI * HTTP/2.0\r"))
		return SNIFFED_HTTP2;
	/* HTTP/0.9 has only GET, and no version. */
	if (http_text_has(rest, "http/") || (has_target && (cut || reader_equals(method, "GET"))))
		return SNIFFED_HTTP1;
	return SNIFFED_OPAQUE;
}

static enum sniffed sniff_http(struct sniffer *sniffer, struct reader bytes, bool eof)
{
	for (; sniffer->seen < bytes.len; sniffer->seen++) {
		uint8_t c = bytes.data[sniffer->seen];

		if (sniffer->part == LINE_BEFORE_METHOD && !is_space(c)) {
			sniffer->part = LINE_METHOD;
			sniffer->method_at = sniffer->seen;
		}
		if (sniffer->part == LINE_METHOD && !http_is_token_char(c)) {
			if (!is_space(c))
				return SNIFFED_OPAQUE;
			sniffer->part = LINE_AFTER_METHOD;
			sniffer->method_end = sniffer->seen;
		}
		if (sniffer->part == LINE_AFTER_METHOD && (c == '\n' || (c < ' ' && !is_space(c))))
			return judge_line(sniffer, bytes, sniffer->seen, c != '\n');
	}
	return eof ? judge_line(sniffer, bytes, bytes.len, false) : SNIFFED_NOTHING_YET;
}

enum sniffed sniff(struct sniffer *sniffer, struct reader bytes, bool eof, struct hostname *sni)
{
	bytes.len = MIN(bytes.len, SNIFF_MAX);
	enum sniffed verdict;

	if (could_be_record(bytes))
		verdict = sniff_tls(sniffer, bytes, sni);
	else if (sniffer->intercepted && bytes.len && bytes.data[0] & SSLV2_HEADER)
		verdict = sniff_sslv2(bytes);
	else
		verdict = sniff_http(sniffer, bytes, eof);
	if (verdict == SNIFFED_NOTHING_YET && bytes.len == SNIFF_MAX)
		return SNIFFED_MALFORMED;
	if (verdict == SNIFFED_NOTHING_YET && eof)
		return sniffer->hello.len ? SNIFFED_MALFORMED : SNIFFED_OPAQUE;
	return verdict;
}

void sniffer_free(struct sniffer *sniffer)
{
	buf_free(&sniffer->hello);
	*sniffer = (struct sniffer){ 0 };
}

bool sniff_is_http2_greeting(struct reader bytes)
{
	size_t len = reader_uint(&bytes, 3);
	uint16_t type_and_flags = reader_u16(&bytes);
	uint32_t stream = reader_u32(&bytes);

	return !reader_failed(bytes) && len % HTTP2_SETTING_SIZE == 0 &&
	       type_and_flags == HTTP2_SETTINGS_NO_FLAGS && !stream;
}
