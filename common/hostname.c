#include "common/hostname.h"

#include <ctype.h>
#include <errno.h>

static struct reader without_outer_dots(struct reader text)
{
	while (text.len && text.data[0] == '.')
		reader_u8(&text);
	while (text.len && text.data[text.len - 1] == '.')
		text.len--;
	return text;
}

static bool is_name(struct reader text)
{
	bool numeric = true;
	size_t label = 0;

	for (size_t i = 0; i < text.len; i++) {
		uint8_t c = text.data[i];

		if (c == '.' && label) {
			label = 0;
			continue;
		}
		if (!(isalnum(c) || c == '-' || c == '_') || ++label > HOSTNAME_LABEL_MAX)
			return false;
		numeric = numeric && isdigit(c);
	}
	return !numeric;
}

int hostname_parse(struct reader text, struct hostname *out)
{
	out->len = 0;
	out->text[0] = '\0';
	text = without_outer_dots(text);
	if (reader_failed(text) || text.len > HOSTNAME_MAX || !is_name(text))
		return -EINVAL;
	for (size_t i = 0; i < text.len; i++)
		out->text[i] = tolower(text.data[i]);
	out->text[text.len] = '\0';
	out->len = text.len;
	return 0;
}

int hostname_from_wire(const char *text, struct hostname *out)
{
	return hostname_parse(reader_of_text(text), out) && *text ? -EBADMSG : 0;
}

bool hostname_equal(const struct hostname *a, const struct hostname *b)
{
	return a->len == b->len && memcmp(a->text, b->text, a->len) == 0;
}
