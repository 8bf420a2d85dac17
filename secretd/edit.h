/* A head that a filter is changing on its way through. */
#pragma once

#include <stdalign.h>

#include "common/arena.h"
#include "common/http/head.h"

/* Change `head` at will. It borrows from the original, and the structure must not move. */
struct edit {
	struct http_head head;
	struct arena arena;
	struct kept *kept;
	alignas(max_align_t) uint8_t space[1024];
};

/* With room for `spare` more fields. */
void edit_begin(struct edit *edit, const struct http_head *head, size_t spare);
/* Wipes what edit_keep copied. */
void edit_end(struct edit *edit);
#define AUTO_EDIT __attribute__((cleanup(edit_end)))

/* A copy that lasts until edit_end. */
struct reader edit_keep(struct edit *edit, struct reader text);

/* Names are compared without regard to case. */
void edit_remove(struct edit *edit, const char *name);
/* Leaves one such field, in the place of the first or else in a spare one. Borrows both. */
void edit_set(struct edit *edit, const char *name, struct reader value);

/* The value of the first field of that lower-case name; empty if there is none. */
struct reader head_value(const struct http_head *head, const char *name);

/* What a Content-Type says about how bytes are written in the body. */
enum media {
	MEDIA_OTHER,
	MEDIA_JSON,
	MEDIA_FORM,
	MEDIA_XML,
	MEDIA_ENVELOPES, /* gRPC and its kin: messages, each after a flag and a length */
};

enum media head_media(const struct http_head *head);
