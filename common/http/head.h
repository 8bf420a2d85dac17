/* The head of a request or a reply, in a form that belongs to no version of HTTP. */
#pragma once

#include "common/reader.h"
#include "common/util.h"

/* For a head, and again for trailers. */
#define HTTP_HEAD_MAX (64 * 1024)
#define HTTP_FIELDS_MAX 1024

#define HTTP_LENGTH_UNKNOWN (-1)

/* A string literal as a reader. */
#define HTTP_TEXT(literal) ((struct reader){ (const uint8_t *)(literal), sizeof(literal) - 1 })

/* The name has the case that its sender gave it. */
struct http_field {
	struct reader name, value;
};

/*
 * Borrows all its bytes. Trailers are a head with nothing but fields.
 *
 * There are no hop-by-hop fields, except "TE: trailers". A Host or Content-Length field only marks
 * a place and a spelling: encoders write `authority` and `length` there, add the field if it is
 * missing, and drop Content-Length if the length is unknown.
 */
struct http_head {
	struct reader method, authority, target; /* a request's; the target is a path or "*" */
	unsigned status;			 /* a reply's; 0 in a request */
	struct reader reason;			 /* a reply's; may be empty */
	struct http_field *fields;
	size_t n_fields;
	int64_t length; /* as declared, or HTTP_LENGTH_UNKNOWN */
	bool bodiless;	/* only the end follows, whatever the length: HEAD's reply, say */
	/*
	 * A request for a WebSocket, or the 101 that grants it. Neither is bodiless or has a
	 * length: after the 101, and not before, the frames are the two bodies.
	 */
	bool websocket;
};

/*
 * Each returns NULL if every encoder can write this without changing its meaning, and otherwise a
 * static phrase that says what is wrong. Whoever decodes a head calls one before passing it on.
 */
const char *http_request_check(const struct http_head *head);
const char *http_reply_check(const struct http_head *head);
const char *http_trailers_check(const struct http_head *trailers);

/* The bytes of all its text. */
size_t http_head_size(const struct http_head *head);

/* A deep copy in one allocation, for free. NULL for NULL. */
struct http_head *http_head_copy(const struct http_head *head);

/* The first field of that name, which is given in lower case; or NULL. */
const struct http_field *http_head_find(const struct http_head *head, const char *name);

/* Whether another reply follows this one: 1xx, but not 101. */
static inline bool http_is_interim(const struct http_head *head)
{
	return head->status / 100 == 1 && !head->websocket;
}

/* Whether a reply of this status never has a body. */
static inline bool http_status_is_bodiless(unsigned status)
{
	return status == 204 || status == 304;
}

/* These ignore case. A word is given in lower case. */
bool http_text_is(struct reader text, const char *word);
bool http_text_has(struct reader text, const char *word);
bool http_same_text(struct reader a, struct reader b);

/* Says that a head has too much "size" or too many "fields". The next call reuses the text. */
const char *http_head_excess(const char *what, size_t got, size_t max);

bool http_is_token_char(uint8_t c);

static inline struct reader http_trim(struct reader text)
{
	size_t start = 0, end = text.len;

	while (start < end && (text.data[start] == ' ' || text.data[start] == '\t'))
		start++;
	while (start < end && (text.data[end - 1] == ' ' || text.data[end - 1] == '\t'))
		end--;
	return reader_of(start ? text.data + start : text.data, end - start);
}

/* Takes the next item off a comma-separated list, without its blanks. */
struct reader http_list_next(struct reader *list);
bool http_list_has(struct reader list, const char *word);

/* The fields that the codecs treat specially. From TE on they are hop-by-hop. */
enum http_field_kind {
	HTTP_FIELD_OTHER,
	HTTP_FIELD_HOST,
	HTTP_FIELD_CONTENT_LENGTH,
	HTTP_FIELD_TE,
	HTTP_FIELD_CONNECTION,
	HTTP_FIELD_TRANSFER_ENCODING,
	HTTP_FIELD_UPGRADE,
	HTTP_FIELD_HOP_BY_HOP,
};

enum http_field_kind http_field_kind(struct reader name);

/* A Content-Length's value, or HTTP_LENGTH_UNKNOWN if it is not a plain number. */
int64_t http_length_parse(struct reader value);
