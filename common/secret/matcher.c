/*
 * Looks at one gram of the text in every `width` bytes, where a gram is `width` bytes long. A
 * pattern of 2 * width - 1 bytes or more must cover one of those, so its last `width` grams are
 * indexed. Patterns are sorted into tiers by the widest gram that they allow.
 *
 * The text may be a guess at a secret pattern, and the guesser may time the search. An automaton
 * would confirm a guess one byte at a time. Here nothing depends on a pattern until a whole gram
 * of its end is right; the end, because keys begin with well-known prefixes.
 */
#include "common/secret/matcher.h"

#include <openssl/mem.h>
#include <stdlib.h>

#include "common/sort.h"

#define WIDTH_MAX 16
#define TIERS 5
/* Few enough false alarms for the branch predictor; a byte each, so 32 KiB per 100 patterns. */
#define MARKS_PER_GRAM 16
#define MARK_BITS_MIN 12
#define MARKS_PER_CHAIN_BITS 4

struct gram {
	uint64_t hash;
	uint32_t next; /* index + 1 */
	uint32_t pattern;
	uint32_t offset;
};

struct tier {
	unsigned shift; /* from a hash to its mark */
	uint8_t *marks; /* NULL if the tier is empty */
	uint32_t *chains;
	struct gram *grams;
	uint32_t n_grams;
};

struct matcher {
	struct pattern *patterns;
	size_t count;
	size_t longest;
	uint64_t key[2];
	struct tier tiers[TIERS]; /* for a width of 1 << index */
	bool starts[256];
};

static inline uint64_t gram_hash(const uint64_t key[2], const uint8_t *at, size_t width)
{
	uint64_t words[WIDTH_MAX / sizeof(uint64_t)] = { 0 };

	memcpy(words, at, width);
	return words[0] * key[0] + words[1] * key[1];
}

static unsigned tier_of(size_t len)
{
	unsigned tier = TIERS - 1;

	while (len < (2U << tier) - 1)
		tier--;
	return tier;
}

/* One of the hash's eight tags, so that a mark stands for eight filter bits. */
static inline uint8_t tag_of(uint64_t hash, unsigned shift)
{
	return 1U << (hash >> (shift - 3) & 7);
}

static void tier_init(struct tier *tier, size_t n_grams)
{
	unsigned bits = MARK_BITS_MIN;

	while ((size_t)1 << bits < n_grams * MARKS_PER_GRAM)
		bits++;
	tier->shift = 64 - bits;
	tier->marks = xcalloc((size_t)1 << bits, 1);
	tier->chains = xcalloc((size_t)1 << (bits - MARKS_PER_CHAIN_BITS), sizeof(*tier->chains));
	tier->grams = xcalloc(n_grams, sizeof(*tier->grams));
}

static void index_pattern(struct matcher *matcher, uint32_t index)
{
	struct reader text = matcher->patterns[index].text;
	struct tier *tier = &matcher->tiers[tier_of(text.len)];
	size_t width = 1U << tier_of(text.len);

	for (size_t offset = text.len + 1 - 2 * width; offset <= text.len - width; offset++) {
		uint64_t hash = gram_hash(matcher->key, text.data + offset, width);
		uint32_t *chain = &tier->chains[hash >> tier->shift >> MARKS_PER_CHAIN_BITS];

		tier->marks[hash >> tier->shift] |= tag_of(hash, tier->shift);
		tier->grams[tier->n_grams] = (struct gram){ hash, *chain, index, offset };
		*chain = ++tier->n_grams;
	}
	matcher->starts[text.data[0]] = true;
	matcher->longest = MAX(matcher->longest, text.len);
}

struct matcher *matcher_new(const struct pattern *patterns, size_t count)
{
	struct matcher *matcher = NEW(struct matcher);
	size_t in_tier[TIERS] = { 0 };

	matcher->patterns = xcalloc(count, sizeof(*patterns));
	matcher->count = count;
	random_bytes(matcher->key, sizeof(matcher->key));
	matcher->key[0] |= 1;
	matcher->key[1] |= 1;
	for (size_t i = 0; i < count; i++) {
		matcher->patterns[i] = patterns[i];
		in_tier[tier_of(patterns[i].text.len)]++;
	}
	for (unsigned tier = 0; tier < TIERS; tier++)
		if (in_tier[tier])
			tier_init(&matcher->tiers[tier], in_tier[tier] << tier);
	for (size_t i = 0; i < count; i++)
		index_pattern(matcher, i);
	return matcher;
}

void matcher_free(struct matcher *matcher)
{
	if (!matcher)
		return;
	for (struct tier *tier = matcher->tiers; tier < matcher->tiers + TIERS; tier++) {
		/* With the key, a gram's hash gives the gram away. */
		if (tier->grams)
			explicit_bzero(tier->grams, tier->n_grams * sizeof(*tier->grams));
		free(tier->marks);
		free(tier->chains);
		free(tier->grams);
	}
	free(matcher->patterns);
	free(matcher);
}

static void confirm(const struct matcher *matcher, const struct tier *tier, uint64_t hash,
		    struct reader text, size_t at, struct buf *found)
{
	for (uint32_t next = tier->chains[hash >> tier->shift >> MARKS_PER_CHAIN_BITS]; next;) {
		const struct gram *gram = &tier->grams[next - 1];
		struct match match = { at - gram->offset, &matcher->patterns[gram->pattern] };
		struct reader wanted = match.pattern->text;

		if (gram->hash == hash && gram->offset <= at &&
		    wanted.len <= text.len - match.start &&
		    CRYPTO_memcmp(text.data + match.start, wanted.data, wanted.len) == 0)
			buf_add(found, &match, sizeof(match));
		next = gram->next;
	}
}

/* Inlined, so that each width gets a loop of its own with plain loads. */
static inline __attribute__((always_inline)) void
search(const struct matcher *matcher, unsigned index, struct reader text, struct buf *found)
{
	const struct tier *tier = &matcher->tiers[index];
	const uint64_t key[2] = { matcher->key[0], matcher->key[1] };
	const uint8_t *marks = tier->marks;
	const unsigned shift = tier->shift;
	const size_t width = 1U << index;

	if (!marks)
		return;
#pragma GCC unroll 4
	for (size_t at = 0; at < (text.len & ~(width - 1)); at += width) {
		uint64_t hash = gram_hash(key, text.data + at, width);

		if (__builtin_expect(marks[hash >> shift] & tag_of(hash, shift), 0))
			confirm(matcher, tier, hash, text, at, found);
	}
}

void matcher_find(const struct matcher *matcher, struct reader text, struct buf *found)
{
	search(matcher, 4, text, found);
	search(matcher, 3, text, found);
	search(matcher, 2, text, found);
	search(matcher, 1, text, found);
	search(matcher, 0, text, found);
}

static bool begins_a_pattern(const struct matcher *matcher, const uint8_t *tail, size_t len)
{
	for (size_t i = 0; i < matcher->count; i++) {
		struct reader text = matcher->patterns[i].text;

		if (text.len > len && text.data[len - 1] == tail[len - 1] &&
		    memcmp(text.data, tail, len) == 0)
			return true;
	}
	return false;
}

size_t matcher_partial(const struct matcher *matcher, struct reader text, size_t from)
{
	for (size_t at = MAX(from, text.len - MIN(text.len, matcher->longest)); at < text.len; at++)
		if (matcher->starts[text.data[at]] &&
		    begins_a_pattern(matcher, text.data + at, text.len - at))
			return at;
	return text.len;
}

static int compare_matches(const void *left, const void *right)
{
	const struct match *a = left, *b = right;

	if (a->start != b->start)
		return a->start < b->start ? -1 : 1;
	if (a->pattern->text.len != b->pattern->text.len)
		return a->pattern->text.len > b->pattern->text.len ? -1 : 1;
	return (a->pattern > b->pattern) - (a->pattern < b->pattern);
}

size_t matches_sort(struct buf *found)
{
	size_t count = found->len / sizeof(struct match);

	sort(found->data, count, sizeof(struct match), compare_matches);
	return count;
}
