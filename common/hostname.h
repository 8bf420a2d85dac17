/* Host names, normalised once on entry so that everything after compares bytes. */
#pragma once

#include "common/reader.h"

#define HOSTNAME_MAX 253
#define HOSTNAME_LABEL_MAX 63

/* Lower case, no outer dots, NUL-terminated. A length of zero means no name. */
struct hostname {
	uint8_t len;
	char text[HOSTNAME_MAX + 1];
};

/*
 * Accepts labels of letters, digits, '-' and '_'. Refuses digits and dots alone: some clients
 * read those as an address. Returns 0, or -EINVAL and no name.
 */
int hostname_parse(struct reader text, struct hostname *out);

/* For a message's field, where "" means no name. Returns 0 or -EBADMSG. */
int hostname_from_wire(const char *text, struct hostname *out);

bool hostname_equal(const struct hostname *a, const struct hostname *b);
