/* The ways in which a placeholder or a value is written inside HTTP. */
#pragma once

#include "common/buf.h"

enum escape {
	ESCAPE_NONE,
	ESCAPE_PERCENT,	   /* all but RFC 3986's unreserved characters */
	ESCAPE_JSON,	   /* inside a string */
	ESCAPE_JSON_SLASH, /* the same with "\/", as PHP writes it */
	ESCAPE_JSON_TWICE, /* inside a JSON body that an origin quotes as a string */
	ESCAPE_XML,
	ESCAPES
};

/* No escape makes more than this of one byte. */
#define ESCAPE_GROWTH_MAX 7

void escape_add(enum escape escape, struct reader text, struct buf *out);

/*
 * Reads the percent or JSON escape of one byte at the start of `text`, which begins with '%' or
 * a backslash. Returns its length; 0 if it is none; -EAGAIN if more text could make it one.
 */
int escape_read(struct reader text, uint8_t *byte);

/* If the header holds Basic credentials, points `token` at them and appends them decoded. */
bool basic_decode(struct reader name, struct reader value, struct reader *token, struct buf *out);
void basic_encode(struct reader credentials, struct buf *out);
