/* Distrusts the text: it is an origin's, and the guest may have chosen most of it. */
#include "secretd/scrub.h"

static size_t settled_part(struct reader text, size_t reach)
{
	size_t least = reach ? text.len - MIN(text.len, reach - 1) : text.len;
	size_t at = text.len;

	while (at > least && text.data[at - 1] != '\n' && text.data[at - 1] != '\r' &&
	       text.data[at - 1] != '\0')
		at--;
	return at;
}

static void add_stand_in(const struct scrub *scrub, struct reader text, enum escape escape,
			 size_t value_len, struct buf *out)
{
	size_t end = out->len + value_len;

	escape_add(escape, text, out);
	if (!scrub->same_length)
		return;
	if (out->len < end)
		memset(buf_reserve(out, end - out->len), '*', end - out->len);
	out->len = end;
}

/*
 * Replaces the values that start before `settled`, and appends the text up to the end of the last
 * of them. Returns that place, or 0 if there is none.
 */
static size_t replace(const struct scrub *scrub, struct reader text, size_t settled,
		      struct buf *out)
{
	struct buf found = { 0 };
	size_t done = 0;

	lease_find(scrub->lease, text, &found);
	if (!found.len)
		return 0;
	for (size_t i = 0, count = matches_sort(&found); i < count; i++) {
		const struct match *match = (const struct match *)found.data + i;
		struct reader stand_in;
		enum escape escape;

		if (match->start < done || match->start >= settled ||
		    !lease_stand_in(scrub->lease, match, &stand_in, &escape))
			continue;
		buf_add(out, text.data + done, match->start - done);
		add_stand_in(scrub, stand_in, escape, match->pattern->text.len, out);
		done = match->start + match->pattern->text.len;
	}
	buf_free(&found);
	return done;
}

void scrub_feed(struct scrub *scrub, struct reader piece, bool last, struct buf *out)
{
	size_t start = out->len;

	if (!scrub->held.len && !piece.len)
		return;
	/* Nearly all text holds no value, so it is put together where it would then stay. */
	buf_reserve(out, scrub->held.len + piece.len);
	buf_add(out, scrub->held.data, scrub->held.len);
	buf_add(out, piece.data, piece.len);
	wipe_buf(&scrub->held);

	AUTO_BUF struct buf replaced = { 0 };
	struct reader text = reader_of(out->data + start, out->len - start);
	size_t settled = last ? text.len : settled_part(text, scrub->lease->reach);
	size_t done = replace(scrub, text, settled, &replaced);

	settled = MAX(settled, done);
	buf_add(&scrub->held, text.data + settled, text.len - settled);
	explicit_bzero(out->data + start + settled, text.len - settled);
	out->len = start + settled;
	if (!done)
		return;
	buf_add(&replaced, text.data + done, settled - done);
	explicit_bzero(out->data + start, settled);
	out->len = start;
	buf_add(out, replaced.data, replaced.len);
}

void scrub_free(struct scrub *scrub)
{
	wipe_buf(&scrub->held);
}

bool scrub_text(const struct lease *lease, struct reader text, struct buf *out)
{
	size_t done = replace(&(struct scrub){ .lease = lease }, text, text.len, out);

	if (done)
		buf_add(out, text.data + done, text.len - done);
	return done;
}
