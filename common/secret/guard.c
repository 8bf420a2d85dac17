/*
 * Distrusts the guest. Text is read twice: as written, and with those escapes undone that stand
 * for a byte of some placeholder. Most text has none of those, and is then scanned once.
 */
#include "common/secret/guard.h"

#include "common/policy/policy.h"

struct search {
	const struct hostname *host;
	const char *place;
	struct violation *found;
};

static int severity(const Secret *secret)
{
	if (!secret)
		return 0;
	if (secret->on_violation == SECRET__ACTION__BLOCK)
		return 1;
	return secret->on_violation == SECRET__ACTION__BLOCK_AND_TERMINATE ? 3 : 2;
}

static bool may_go_to(const struct placeholder *placeholder, const struct hostname *host)
{
	for (size_t i = 0; i < placeholder->n_secrets; i++) {
		const Secret *secret = placeholder->secrets[i];

		if (host_patterns_match(secret->hosts, secret->n_hosts, host) ||
		    host_patterns_match(secret->passthrough, secret->n_passthrough, host))
			return true;
	}
	return false;
}

static void judge(void *arg, UNUSED struct reader text, const struct placeholder *placeholder)
{
	const struct search *search = arg;

	if (!placeholder || may_go_to(placeholder, search->host))
		return;
	for (size_t i = 0; i < placeholder->n_secrets; i++)
		if (severity(placeholder->secrets[i]) > severity(search->found->secret))
			*search->found =
				(struct violation){ placeholder->secrets[i], search->place };
}

static const uint8_t *find_byte(const uint8_t *from, const uint8_t *end, uint8_t byte)
{
	return memchr(from, byte, end - from) ?: end;
}

/*
 * Appends `text`, decoded, to `out`, and an unfinished escape at its end to `rest`. Returns
 * false, having done neither, if the text stands as it is.
 */
static bool decode(const struct placeholders *set, struct reader text, bool last, struct buf *out,
		   struct buf *rest)
{
	const uint8_t *end = text.data + text.len, *copied = text.data;
	const uint8_t *percent = find_byte(text.data, end, '%');
	const uint8_t *backslash = find_byte(text.data, end, '\\');

	for (const uint8_t *at; (at = MIN(percent, backslash)) < end;) {
		uint8_t byte = 0;
		int len = escape_read(reader_of(at, end - at), &byte);
		bool wanted = len > 0 && set->alphabet[byte];

		if (len < 0 && !last) {
			buf_add(out, copied, at - copied);
			buf_add(rest, at, end - at);
			return true;
		}
		if (wanted) {
			buf_add(out, copied, at - copied);
			buf_add(out, &byte, 1);
			copied = at + len;
		}
		at += wanted ? len : 1;
		if (percent < at)
			percent = find_byte(at, end, '%');
		if (backslash < at)
			backslash = find_byte(at, end, '\\');
	}
	if (copied == text.data)
		return false;
	buf_add(out, copied, end - copied);
	return true;
}

static bool same(const struct buf *a, const struct buf *b)
{
	return a->len == b->len && (!a->len || memcmp(a->data, b->data, a->len) == 0);
}

static void inspect(struct guard *guard, const struct placeholders *set, struct reader piece,
		    bool last, struct search *search)
{
	AUTO_BUF struct buf joined = guard->escape;
	AUTO_BUF struct buf decoded = { 0 };
	bool alike = !joined.len && same(&guard->raw, &guard->decoded);
	struct reader text = piece;

	guard->escape = (struct buf){ 0 };
	if (joined.len) {
		buf_add(&joined, piece.data, piece.len);
		text = buf_reader(&joined);
	}
	if (text.len && decode(set, text, last, &decoded, &guard->escape)) {
		text = buf_reader(&decoded);
		alike = false;
	}
	placeholders_scan(set, &guard->raw, piece, last, judge, search);
	if (alike) {
		buf_free(&guard->decoded);
		buf_add(&guard->decoded, guard->raw.data, guard->raw.len);
	} else {
		placeholders_scan(set, &guard->decoded, text, last, judge, search);
	}
}

void guard_text(const struct placeholders *set, const struct hostname *host, struct reader text,
		const char *place, struct violation *found)
{
	if (text.len < set->shortest)
		return;
	struct guard guard = { 0 };

	inspect(&guard, set, text, true, &(struct search){ host, place, found });
	guard_free(&guard);
}

void guard_header(const struct placeholders *set, const struct hostname *host, struct reader name,
		  struct reader value, struct violation *found)
{
	AUTO_BUF struct buf credentials = { 0 };
	struct reader token;

	guard_text(set, host, name, "header", found);
	guard_text(set, host, value, "header", found);
	if (set->count && basic_decode(name, value, &token, &credentials))
		guard_text(set, host, buf_reader(&credentials), "basic_auth", found);
}

bool guard_watches_body(const struct placeholders *set, const struct hostname *host, bool injection)
{
	for (const struct placeholder *entry = set->all; entry < set->all + set->count; entry++)
		for (size_t i = 0; i < entry->n_secrets; i++)
			if (host_patterns_match(entry->secrets[i]->hosts,
						entry->secrets[i]->n_hosts, host))
				return false;
	return set->count && !injection;
}

void guard_body(struct guard *guard, const struct placeholders *set, const struct hostname *host,
		struct reader piece, bool last, struct violation *found)
{
	inspect(guard, set, piece, last, &(struct search){ host, "body", found });
}

void guard_free(struct guard *guard)
{
	buf_free(&guard->raw);
	buf_free(&guard->decoded);
	buf_free(&guard->escape);
}
