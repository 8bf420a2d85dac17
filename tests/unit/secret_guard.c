/* The matcher and the search for placeholders, against slow and obvious versions of each. */
#include <stdlib.h>

#include "common/secret/guard.h"
#include "tests/unit/secret_random.h"

#define ROUNDS 3000
#define PATTERNS_MAX 12

/* Whole patterns, parts of them and noise. */
static void add_mixture(uint64_t *seed, const struct buf *patterns, size_t count, struct buf *out)
{
	buf_reserve(out, 1);
	for (unsigned parts = unit_random(seed, 12); parts; parts--) {
		const struct buf *pattern = &patterns[unit_random(seed, count)];

		ck_assert_uint_gt(pattern->len, 0);
		buf_add(out, pattern->data, pattern->len - (unit_random(seed, 3) == 0));
		add_random(seed, "ab.", unit_random(seed, 2) * unit_random(seed, 40), out);
	}
}

static bool is_at(const struct buf *text, size_t at, const struct buf *pattern)
{
	return pattern->len <= text->len - at &&
	       !memcmp(text->data + at, pattern->data, pattern->len);
}

START_TEST(the_matcher_finds_every_occurrence_and_nothing_else)
{
	for (uint64_t round = 0, seed = 1; round < ROUNDS; round++) {
		struct buf texts[PATTERNS_MAX] = { 0 };
		struct pattern patterns[PATTERNS_MAX];
		size_t count = 1 + unit_random(&seed, PATTERNS_MAX), expected = 0;
		AUTO_BUF struct buf text = { 0 }, found = { 0 };

		for (size_t i = 0; i < count; i++) {
			add_random(&seed, "ab", 1 + unit_random(&seed, 70), &texts[i]);
			patterns[i] = (struct pattern){ buf_reader(&texts[i]), &texts[i] };
		}
		AUTO(matcher_free) struct matcher *matcher = matcher_new(patterns, count);
		add_mixture(&seed, texts, count, &text);
		matcher_find(matcher, buf_reader(&text), &found);
		for (size_t i = 0; i < count; i++)
			for (size_t at = 0; at < text.len; at++)
				expected += is_at(&text, at, &texts[i]);
		bool right = matches_sort(&found) == expected;
		const struct match *matches = (const struct match *)found.data;
		for (size_t i = 0; right && i < expected; i++)
			right = is_at(&text, matches[i].start, matches[i].pattern->owner) &&
				(!i || matches[i - 1].start < matches[i].start ||
				 (matches[i - 1].start == matches[i].start &&
				  matches[i - 1].pattern != matches[i].pattern &&
				  matches[i - 1].pattern->text.len >=
					  matches[i].pattern->text.len));
		ck_assert_msg(right, "round %lu", (unsigned long)round);
		for (size_t i = 0; i < count; i++)
			buf_free(&texts[i]);
	}
}
END_TEST

struct secrets {
	Secret all[PATTERNS_MAX], *pointers[PATTERNS_MAX];
	Policy settings;
};

static Secret *add_secret(struct secrets *secrets, const char *placeholder)
{
	Secret *secret = &secrets->all[secrets->settings.n_secrets];

	secret__init(secret);
	secret->placeholder = (char *)placeholder;
	secrets->pointers[secrets->settings.n_secrets++] = secret;
	secrets->settings.secrets = secrets->pointers;
	return secret;
}

static void bracket(void *out, struct reader text, const struct placeholder *found)
{
	buf_printf(out, found ? "[%.*s]" : "%.*s", (int)text.len, text.data);
}

static void bracket_slowly(const struct buf *text, const struct buf *patterns, size_t count,
			   struct buf *out)
{
	for (size_t at = 0; at < text->len;) {
		size_t len = 0;

		for (size_t i = 0; i < count; i++)
			if (is_at(text, at, &patterns[i]))
				len = MAX(len, patterns[i].len);
		buf_printf(out, len ? "[%.*s]" : "%.*s", (int)MAX(len, 1), text->data + at);
		at += MAX(len, 1);
	}
}

START_TEST(any_split_finds_the_first_and_longest_placeholders)
{
	for (uint64_t round = 0, seed = 2; round < ROUNDS; round++) {
		struct buf texts[PATTERNS_MAX] = { 0 };
		struct secrets secrets = { 0 };
		size_t count = 1 + unit_random(&seed, PATTERNS_MAX);
		AUTO_BUF struct buf text = { 0 }, held = { 0 }, got = { 0 }, wanted = { 0 };

		for (size_t i = 0; i < count; i++) {
			add_random(&seed, "ab", 1 + unit_random(&seed, round % 2 ? 6 : 40),
				   &texts[i]);
			add_secret(&secrets, buf_text(&texts[i]));
		}
		AUTO(placeholders_free)
		struct placeholders *set = placeholders_new(&secrets.settings);
		add_mixture(&seed, texts, count, &text);
		for (struct reader rest = buf_reader(&text); rest.len;) {
			size_t len = unit_random(&seed, MIN(rest.len, 50) + 1);

			placeholders_scan(set, &held, reader_take(&rest, len), false, bracket,
					  &got);
		}
		placeholders_scan(set, &held, reader_of("", 0), true, bracket, &got);
		bracket_slowly(&text, texts, count, &wanted);
		ck_assert_str_eq(buf_text(&got), buf_text(&wanted));
		for (size_t i = 0; i < count; i++)
			buf_free(&texts[i]);
	}
}
END_TEST

static const struct hostname elsewhere = { 11, "example.org" };

static void add_disguised(uint64_t *seed, const char *text, size_t len, struct buf *out)
{
	for (size_t i = 0; i < len; i++) {
		unsigned way = unit_random(seed, 8);

		if (way < 2)
			buf_printf(out, way ? "%%%02x" : "%%%02X", text[i]);
		else if (way == 2)
			buf_printf(out, "\\u%04x", text[i]);
		else
			buf_printf(out, way == 3 && text[i] == '/' ? "\\%c" : "%c", text[i]);
	}
}

START_TEST(a_disguised_placeholder_is_found_in_any_split_and_a_part_of_one_is_not)
{
	static const char placeholder[] = "ph/0123456789-abcdefghijklmnopqrstuvwxyz";
	struct secrets secrets = { 0 };
	const Secret *secret = add_secret(&secrets, placeholder);
	AUTO(placeholders_free) struct placeholders *set = placeholders_new(&secrets.settings);

	for (uint64_t round = 0, seed = 3; round < ROUNDS; round++) {
		AUTO_BUF struct buf text = { 0 };
		struct violation found = { 0 };
		struct guard guard = { 0 };
		bool whole = round % 2;

		add_random(&seed, "%\\u0p", unit_random(&seed, 30), &text);
		add_disguised(&seed, placeholder, strlen(placeholder) - !whole, &text);
		add_random(&seed, "%\\u0p", unit_random(&seed, 3), &text);
		for (struct reader rest = buf_reader(&text); rest.len;) {
			size_t len = unit_random(&seed, MIN(rest.len, 1 + round % 100) + 1);

			guard_body(&guard, set, &elsewhere, reader_take(&rest, len), false, &found);
		}
		ck_assert_msg(found.secret == (whole ? secret : NULL), "%s", buf_text(&text));
		guard_free(&guard);
	}
}
END_TEST

static const struct {
	const char *claim, *name, *value, *place;
} headers[] = {
	{ "credentials are decoded", "Authorization", "Basic dTpwaC10b2tlbg==", "basic_auth" },
	{ "padding may be missing", "authorization", "bASIC   dTpwaC10b2tlbg", "basic_auth" },
	{ "a proxy's credentials count", "Proxy-Authorization", "Basic cGgtdG9rZW46",
	  "basic_auth" },
	{ "other credentials pass", "Authorization", "Basic dTpwaC10b2tlcg==", NULL },
	{ "what is not base64 is still read", "Authorization", "Basic ph-token", "header" },
	{ "a stray escape hides nothing", "X", "%4ph-token\\", "header" },
	{ "an empty value passes", "Authorization", "", NULL },
};

START_TEST(headers_are_read_as_a_server_would)
{
	struct secrets secrets = { 0 };
	struct violation found = { 0 };

	add_secret(&secrets, "ph-token");
	AUTO(placeholders_free) struct placeholders *set = placeholders_new(&secrets.settings);
	guard_header(set, &elsewhere, reader_of_text(headers[_i].name),
		     reader_of_text(headers[_i].value), &found);
	ck_assert_msg(!strcmp(found.place ?: "", headers[_i].place ?: ""), "%s", headers[_i].claim);
}
END_TEST

void unit_add_tests(TCase *tests)
{
	tcase_add_test(tests, the_matcher_finds_every_occurrence_and_nothing_else);
	tcase_add_test(tests, any_split_finds_the_first_and_longest_placeholders);
	tcase_add_test(tests,
		       a_disguised_placeholder_is_found_in_any_split_and_a_part_of_one_is_not);
	tcase_add_loop_test(tests, headers_are_read_as_a_server_would, 0, COUNT(headers));
}
