/* Distrusts the text that it reads. */
#include "common/secret/escape.h"

#include <ctype.h>
#include <errno.h>
#include <openssl/base64.h>

#include "common/http/head.h"

/* JSON's short escapes: each letter stands for the byte in the same place. */
static const char json_letters[] = "\"\\/bfnrt";
static const char json_bytes[] = "\"\\/\b\f\n\r\t";

static const char *find(const char *set, uint8_t c)
{
	return c ? strchr(set, c) : NULL;
}

static uint8_t *put_text(uint8_t *out, const char *text)
{
	return mempcpy(out, text, strlen(text));
}

static uint8_t *put_hex(uint8_t *out, const char *digits, uint8_t c)
{
	*out++ = digits[c >> 4];
	*out++ = digits[c & 15];
	return out;
}

static uint8_t *put_json(uint8_t *out, uint8_t c)
{
	const char *known = find(json_bytes, c);

	if (!known)
		return put_hex(put_text(out, "\\u00"), "0123456789abcdef", c);
	*out++ = '\\';
	*out++ = json_letters[known - json_bytes];
	return out;
}

static uint8_t *put_json_twice(uint8_t *out, uint8_t c)
{
	return put_json(put_text(out, c < ' ' ? "\\" : "\\\\"), c);
}

static const char *xml_entity(uint8_t c)
{
	static const char *const entities[] = {
		['"'] = "&quot;", ['&'] = "&amp;", ['\''] = "&#39;", ['<'] = "&lt;", ['>'] = "&gt;",
	};

	return c < COUNT(entities) ? entities[c] : NULL;
}

static uint8_t *put(enum escape escape, uint8_t *out, uint8_t c)
{
	bool unfit_for_json = c < ' ' || c == '"' || c == '\\';

	if (escape == ESCAPE_PERCENT && !isalnum(c) && !find("-._~", c))
		return put_hex(put_text(out, "%"), "0123456789ABCDEF", c);
	if ((escape == ESCAPE_JSON && unfit_for_json) ||
	    (escape == ESCAPE_JSON_SLASH && (unfit_for_json || c == '/')))
		return put_json(out, c);
	if (escape == ESCAPE_JSON_TWICE && unfit_for_json)
		return put_json_twice(out, c);
	if (escape == ESCAPE_XML && xml_entity(c))
		return put_text(out, xml_entity(c));
	*out = c;
	return out + 1;
}

void escape_add(enum escape escape, struct reader text, struct buf *out)
{
	uint8_t *end = buf_reserve(out, ESCAPE_GROWTH_MAX * text.len);

	for (size_t i = 0; i < text.len; i++)
		end = put(escape, end, text.data[i]);
	out->len = end - out->data;
}

/* `prefix`, then two hex digits. */
static int read_hex(struct reader text, const char *prefix, uint8_t *byte)
{
	size_t skip = strlen(prefix);

	*byte = 0;
	for (size_t i = 0; i < skip + 2; i++) {
		uint8_t c = reader_u8(&text);

		if (reader_failed(text))
			return -EAGAIN;
		if (i < skip ? c != (uint8_t)prefix[i] : !isxdigit(c))
			return 0;
		if (i >= skip)
			*byte = *byte << 4 | (c <= '9' ? c - '0' : (c | 0x20) - 'a' + 10);
	}
	return skip + 2;
}

int escape_read(struct reader text, uint8_t *byte)
{
	if (text.data[0] == '%')
		return read_hex(text, "%", byte);
	const char *known = text.len > 1 ? find(json_letters, text.data[1]) : NULL;
	if (!known)
		return read_hex(text, "\\u00", byte);
	*byte = json_bytes[known - json_letters];
	return 2;
}

bool basic_decode(struct reader name, struct reader value, struct reader *token, struct buf *out)
{
	if (!http_text_is(name, "authorization") && !http_text_is(name, "proxy-authorization"))
		return false;
	if (!http_text_is(reader_take(&value, strlen("basic ")), "basic "))
		return false;
	while (value.len && value.data[0] == ' ')
		reader_u8(&value);

	/* Servers take credentials without padding; BoringSSL does not. */
	AUTO_BUF struct buf padded = { 0 };
	size_t len = 0;

	buf_add(&padded, value.data, value.len);
	buf_add(&padded, "==", MIN(-value.len % 4, 2));
	if (!EVP_DecodeBase64(buf_reserve(out, padded.len), &len, padded.len, padded.data,
			      padded.len))
		return false;
	out->len += len;
	*token = value;
	return true;
}

void basic_encode(struct reader credentials, struct buf *out)
{
	uint8_t *room = buf_reserve(out, howmany(credentials.len, 3) * 4 + 1);

	out->len += EVP_EncodeBlock(room, credentials.data, credentials.len);
}
