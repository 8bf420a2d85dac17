/* Distrusts both the guest's Range and the origin's Content-Range. */
#include "secretd/range.h"

#include <inttypes.h>
#include <stdlib.h>

#include "secretd/edit.h"

/* Beside the values' own reach, for Basic credentials, which are not known yet. */
#define MARGIN_EXTRA 4096
#define OPEN HTTP_LENGTH_UNKNOWN

/* Both ends count. In a Range, an OPEN `first` makes `last` the length of a suffix. */
struct span {
	int64_t first, last;
};

struct range {
	struct http_filter filter;
	const struct lease *lease;
	bool asked, trimming;
	struct span wanted;
	uint64_t skip, keep;
};

static struct range *range_of(struct http_stream *stream)
{
	return HTTP_FILTER_OF(stream, struct range, filter);
}

static bool take_word(struct reader *text, const char *word)
{
	return http_text_is(reader_take(text, strlen(word)), word);
}

/* OPEN if there are no digits. */
static int64_t take_number(struct reader *text)
{
	size_t len = 0;

	while (len < text->len && text->data[len] >= '0' && text->data[len] <= '9')
		len++;
	int64_t number = http_length_parse(reader_take(text, len));

	if (len && number == OPEN)
		reader_fail(text);
	return number;
}

static bool take_span(struct reader *text, struct span *span)
{
	span->first = take_number(text);
	bool dash = take_word(text, "-");
	span->last = take_number(text);
	return dash && (span->last == OPEN ? span->first != OPEN : span->first <= span->last);
}

static void add_widened(struct span wanted, int64_t margin, struct buf *out)
{
	buf_add_text(out, "bytes=");
	if (wanted.first != OPEN)
		buf_add_decimal(out, MAX(wanted.first - margin, 0));
	buf_add_text(out, "-");
	if (wanted.last != OPEN)
		buf_add_decimal(out, wanted.last + margin);
}

/* Anything but one range of bytes is dropped, and the reply is whole, as HTTP allows. */
static void on_request(struct http_stream *stream, const struct http_head *head)
{
	struct range *r = range_of(stream);
	struct reader text = head_value(head, "range");
	AUTO_BUF struct buf widened = { 0 };
	AUTO_EDIT struct edit edit;

	edit_begin(&edit, head, 1);
	r->asked = take_word(&text, "bytes=") && take_span(&text, &r->wanted) && reader_done(&text);
	if (r->asked) {
		add_widened(r->wanted, 2 * r->lease->reach + MARGIN_EXTRA, &widened);
		edit_set(&edit, "range", buf_reader(&widened));
		edit_set(&edit, "accept-encoding", HTTP_TEXT("identity"));
	} else {
		edit_remove(&edit, "range");
	}
	http_send_head(&r->filter.origin, &edit.head);
}

static bool parse_content_range(struct reader text, struct span *got, int64_t *total)
{
	if (!take_word(&text, "bytes ") || !take_span(&text, got) || !take_word(&text, "/"))
		return false;
	*total = take_number(&text);
	return (*total == OPEN ? reader_equals(text, "*")
			       : reader_done(&text) && got->last < *total) &&
	       got->first != OPEN && got->last != OPEN;
}

/*
 * What of the wanted range lies far enough inside what came for every value in it to have been
 * whole. It is empty if the wanted range starts past the end. False if nothing is safe.
 */
static bool safe_span(const struct range *r, struct span got, int64_t total, struct span *out)
{
	int64_t reach = r->lease->reach;
	int64_t first = got.first ? got.first + reach : 0;
	int64_t last = got.last + 1 == total ? got.last : got.last - reach;

	*out = r->wanted;
	if (out->first == OPEN)
		*out = (struct span){ MAX((total == OPEN ? got.last + 1 : total) - out->last, 0),
				      OPEN };
	out->last = out->last == OPEN ? last : MIN(out->last, last);
	if (total != OPEN && out->first >= total)
		return true;
	return out->first >= first && out->first <= out->last;
}

static void describe(struct range *r, struct edit *edit, struct span span, int64_t total,
		     struct buf *text)
{
	r->keep = MAX(span.last + 1 - span.first, 0);
	if (r->keep) {
		buf_printf(text, "bytes %" PRId64 "-%" PRId64 "/", span.first, span.last);
	} else {
		buf_add_text(text, "bytes */");
		edit->head.status = 416;
		edit->head.reason = HTTP_TEXT("Range Not Satisfiable");
	}
	if (total == OPEN)
		buf_add_text(text, "*");
	else
		buf_add_decimal(text, total);
	edit->head.length = r->keep;
	edit_set(edit, "content-range", buf_reader(text));
	edit_remove(edit, "content-md5");
	edit_remove(edit, "content-digest");
}

static void on_head(struct http_stream *stream, const struct http_head *head)
{
	struct range *r = range_of(stream);
	struct span got, span;
	int64_t total;

	if (head->status != 206 || !r->asked) {
		http_send_head(&r->filter.guest, head);
		return;
	}
	if (!parse_content_range(head_value(head, "content-range"), &got, &total) ||
	    (head->length >= 0 && head->length != got.last + 1 - got.first) ||
	    !safe_span(r, got, total, &span)) {
		http_filter_close(&r->filter,
				  HTTP_FAILURE(502, "unscrubbable_reply",
					       "the origin sent another range than was asked for"));
		return;
	}
	AUTO_BUF struct buf text = { 0 };
	AUTO_EDIT struct edit edit;

	edit_begin(&edit, head, 0);
	describe(r, &edit, span, total, &text);
	r->trimming = true;
	r->skip = span.first - got.first;
	http_send_head(&r->filter.guest, &edit.head);
}

static void on_body(struct http_stream *stream, struct reader piece)
{
	struct range *r = range_of(stream);

	if (r->trimming) {
		r->skip -= reader_take(&piece, MIN(piece.len, r->skip)).len;
		piece.len = MIN(piece.len, r->keep);
		r->keep -= piece.len;
	}
	http_send_body(&r->filter.guest, piece);
}

static void destroy(struct http_filter *filter)
{
	free(CONTAINER_OF(filter, struct range, filter));
}

struct http_filter *range_filter_new(const struct lease *lease)
{
	static const struct http_stream_ops guest_ops = { .head = on_request };
	static const struct http_stream_ops origin_ops = { .head = on_head, .body = on_body };
	struct range *r = NEW(struct range);

	r->lease = lease;
	http_filter_init(&r->filter, &guest_ops, &origin_ops, destroy);
	return &r->filter;
}
