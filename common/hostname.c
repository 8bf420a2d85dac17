#include "common/hostname.h"

#include <errno.h>

static struct reader without_outer_dots(struct reader text)
{
	while (text.len && text.data[0] == '.')
		reader_u8(&text);
	while (text.len && text.data[text.len - 1] == '.')
		text.len--;
	return text;
}

static bool copy_name(struct reader text, char *out)
{
	bool numeric = true;
	size_t label = 0;

	for (size_t i = 0; i < text.len; i++) {
		uint8_t c = text.data[i];
		bool letter = (c | 0x20) >= 'a' && (c | 0x20) <= 'z';

		out[i] = letter ? c | 0x20 : c;
		if (letter || c == '-' || c == '_')
			numeric = false;
		else if (c == '.' ? !label : c < '0' || c > '9')
			return false;
		label = c == '.' ? 0 : label + 1;
		if (label > HOSTNAME_LABEL_MAX)
			return false;
	}
	return !numeric;
}

int hostname_parse(struct reader text, struct hostname *out)
{
	text = without_outer_dots(text);
	bool good = text.len <= HOSTNAME_MAX && copy_name(text, out->text);

	out->len = good ? text.len : 0;
	out->text[out->len] = '\0';
	return good ? 0 : -EINVAL;
}

int hostname_from_wire(const char *text, struct hostname *out)
{
	return hostname_parse(reader_of_text(text), out) && *text ? -EBADMSG : 0;
}

bool hostname_equal(const struct hostname *a, const struct hostname *b)
{
	return a->len == b->len && memcmp(a->text, b->text, a->len) == 0;
}
