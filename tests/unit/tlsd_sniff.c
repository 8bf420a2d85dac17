/* What a flow's first bytes are taken for, however they are split. */
#include "tests/unit/unit.h"
#include "tlsd/sniff.h"

// clang-format off
#define BYTES(literal) { (const uint8_t *)(literal), sizeof(literal) - 1 }
// clang-format on

static const struct {
	const char *claim;
	struct reader bytes;
	enum sniffed verdict;
} openings[] = {
	{ "a request", BYTES("GET / HTTP/1.1\r\n"), SNIFFED_HTTP1 },
	{ "any method", BYTES("query /x HTTP/1.1\r\n"), SNIFFED_HTTP1 },
	{ "blank lines first", BYTES("\r\n\n GET / HTTP/1.1\r\n"), SNIFFED_HTTP1 },
	{ "tabs and a bare LF", BYTES("GET\t/\thttp/1.1\n"), SNIFFED_HTTP1 },
	{ "a control byte in the target", BYTES("POST /\x01 HTTP/1.1\r\n"), SNIFFED_HTTP1 },
	{ "HTTP/0.9 naming a host", BYTES("GET http://example.com/\r\n"), SNIFFED_HTTP1 },
	{ "h2c", BYTES("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"), SNIFFED_HTTP2 },
	{ "half a request", BYTES("GET / HT"), SNIFFED_NOTHING_YET },
	{ "half a record", BYTES("\x16\x03\x01"), SNIFFED_NOTHING_YET },
	{ "SSH", BYTES("SSH-2.0-OpenSSH_9.2 Debian\r\n"), SNIFFED_OPAQUE },
	{ "Redis", BYTES("*1\r\n"), SNIFFED_OPAQUE },
	{ "Redis inline", BYTES("GET key\r\n"), SNIFFED_OPAQUE },
	{ "RTSP", BYTES("OPTIONS rtsp://example.com/ RTSP/1.0\r\n"), SNIFFED_OPAQUE },
	{ "git", BYTES("0032git-upload-pack repo.git\0"), SNIFFED_OPAQUE },
	{ "one binary byte", BYTES("\0"), SNIFFED_OPAQUE },
	{ "one byte of JSON", BYTES("{"), SNIFFED_OPAQUE },
	{ "a little-endian length", BYTES("\x16\x01\0\0\x07\x02\0\0"), SNIFFED_OPAQUE },
	{ "a hello past the limit", BYTES("\x16\x03\x01\0\x04\x01\x01\0\x01"), SNIFFED_MALFORMED },
	{ "an empty hello", BYTES("\x16\x03\x01\0\x04\x01\0\0\0"), SNIFFED_MALFORMED },
};

/* Offers ever longer starts of `bytes`, each at most `step` longer, until there is a verdict. */
static enum sniffed sniff_in_steps(struct reader bytes, uint64_t *seed, uint32_t step,
				   struct hostname *sni)
{
	enum sniffed verdict = SNIFFED_NOTHING_YET;
	struct sniffer sniffer = { 0 };

	for (size_t len = 0; len < bytes.len && verdict == SNIFFED_NOTHING_YET;) {
		len += 1 + unit_random(seed, step);
		len = MIN(len, bytes.len);
		verdict = sniff(&sniffer, reader_of(bytes.data, len), false, sni);
	}
	sniffer_free(&sniffer);
	return verdict;
}

START_TEST(openings_are_told_apart)
{
	struct hostname sni;

	for (uint64_t seed = 1, step = 1; step < 100; step++)
		ck_assert_msg(sniff_in_steps(openings[_i].bytes, &seed, step, &sni) ==
				      openings[_i].verdict,
			      "%s", openings[_i].claim);
}

static void add_sni(struct buf *extensions, const char *name)
{
	size_t len = strlen(name);

	buf_add_uint(extensions, 0, 2);
	buf_add_uint(extensions, len + 5, 2);
	buf_add_uint(extensions, len + 3, 2);
	buf_add_uint(extensions, len, 3);
	buf_add_text(extensions, name);
}

/* A ClientHello in records of `record` bytes, with `padding` ahead of the names. */
static void add_hello(struct buf *out, const char *const names[2], size_t padding, size_t record)
{
	static const uint8_t start[] = { 3, 3, [35] = 0, 2, 0x13, 1, 1, 0 };
	AUTO_BUF struct buf extensions = { 0 }, hello = { 0 };

	buf_add_uint(&extensions, 21, 2);
	buf_add_uint(&extensions, padding, 2);
	memset(buf_reserve(&extensions, padding), 0, padding);
	extensions.len += padding;
	for (size_t i = 0; i < 2 && names[i]; i++)
		add_sni(&extensions, names[i]);
	buf_add_uint(&hello, 1, 1);
	buf_add_uint(&hello, sizeof(start) + 2 + extensions.len, 3);
	buf_add(&hello, start, sizeof(start));
	buf_add_uint(&hello, extensions.len, 2);
	buf_add(&hello, extensions.data, extensions.len);
	do {
		size_t len = MIN(record, hello.len);

		buf_add_uint(out, 0x160301, 3);
		buf_add_uint(out, len, 2);
		buf_add(out, hello.data, len);
		buf_consume(&hello, len);
	} while (hello.len);
}

static const struct {
	const char *claim;
	struct reader before;
	const char *names[2];
	const char *sni; /* NULL if it is refused */
} hellos[] = {
	{ "a name is normalised", BYTES(""), { "API.Example.com." }, "api.example.com" },
	{ "no name", BYTES(""), { NULL }, "" },
	{ "an address is no name", BYTES(""), { "203.0.113.1" }, "" },
	{ "two names", BYTES(""), { "a.example.com", "b.example.com" }, NULL },
	{ "an invalid name", BYTES(""), { "a b" }, NULL },
	{ "a warning first", BYTES("\x15\x03\x01\0\x02\x01\x5a"), { "a.example" }, "a.example" },
	{ "an empty record first", BYTES("\x16\0\0\0\0"), { "a.example" }, "a.example" },
};

START_TEST(the_sni_is_found_across_segments_and_records)
{
	for (uint64_t seed = 1, round = 0; round < 200; round++) {
		AUTO_BUF struct buf bytes = { 0 };
		struct hostname sni;

		buf_add(&bytes, hellos[_i].before.data, hellos[_i].before.len);
		add_hello(&bytes, hellos[_i].names, unit_random(&seed, 3000), 1 + round * round);
		enum sniffed verdict = sniff_in_steps(buf_reader(&bytes), &seed, 1 + round, &sni);
		ck_assert_msg(hellos[_i].sni
				      ? verdict == SNIFFED_TLS && !strcmp(sni.text, hellos[_i].sni)
				      : verdict == SNIFFED_MALFORMED,
			      "%s", hellos[_i].claim);
	}
}

START_TEST(a_hello_may_fill_the_limit_but_not_pass_it)
{
	const char *const names[2] = { "a.example" };
	const size_t around_padding = 4 * 5 + 4 + 41 + 2 + 4 + 9 + strlen(names[0]);
	AUTO_BUF struct buf bytes = { 0 };
	struct hostname sni;
	uint64_t seed = 1;

	add_hello(&bytes, names, SNIFF_MAX - around_padding + _i, 16384);
	ck_assert_uint_eq(bytes.len, SNIFF_MAX + _i);
	ck_assert_int_eq(sniff_in_steps(buf_reader(&bytes), &seed, 1, &sni),
			 _i ? SNIFFED_MALFORMED : SNIFFED_TLS);
}

START_TEST(a_damaged_hello_gets_one_verdict_however_it_is_split)
{
	for (uint64_t seed = 1, round = 0; round < 3000; round++) {
		AUTO_BUF struct buf bytes = { 0 };
		struct hostname whole = { 0 }, split = { 0 };

		add_hello(&bytes, hellos[0].names, 0, 1 + unit_random(&seed, 100));
		bytes.data[unit_random(&seed, bytes.len)] = unit_random(&seed, 256);
		enum sniffed verdict = sniff_in_steps(buf_reader(&bytes), &seed, 1 << 30, &whole);
		ck_assert(verdict == sniff_in_steps(buf_reader(&bytes), &seed, 5, &split) &&
			  hostname_equal(&whole, &split));
	}
}

void unit_add_tests(TCase *tests)
{
	tcase_add_loop_test(tests, openings_are_told_apart, 0, COUNT(openings));
	tcase_add_loop_test(tests, the_sni_is_found_across_segments_and_records, 0, COUNT(hellos));
	tcase_add_loop_test(tests, a_hello_may_fill_the_limit_but_not_pass_it, 0, 2);
	tcase_add_test(tests, a_damaged_hello_gets_one_verdict_however_it_is_split);
}
