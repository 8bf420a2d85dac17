/*
 * The members of one JSON object, within a budget of bytes. What does not fit is shortened or
 * left out, and the text is valid JSON of printable ASCII whatever goes in.
 */
#pragma once

#include "common/addr.h"
#include "common/buf.h"

/* `text` holds each member with a comma before it. Keys are ours, and are not escaped. */
struct fields {
	struct buf text;
	size_t budget;
	bool truncated;
};

/* Empties it, and keeps its memory. */
void fields_reset(struct fields *fields, size_t budget);

void fields_bytes(struct fields *fields, const char *key, struct reader value);
/* Leaves out NULL and "". */
void fields_text(struct fields *fields, const char *key, const char *value);
void fields_number(struct fields *fields, const char *key, uint64_t value);
/* `json` is a value that the caller made; it is never cut. */
void fields_json(struct fields *fields, const char *key, struct reader json);
/* Leaves out false. */
void fields_flag(struct fields *fields, const char *key, bool value);
/* "address", and "port" unless that is zero. */
void fields_endpoint(struct fields *fields, const struct endpoint *endpoint);

/* Appends the members as an object of their own. */
void fields_object(const struct fields *fields, struct buf *out);
