#include <errno.h>

#include "tests/unit/dns_wire.h"

#define HEAD(flags, counts) "\x12\x34" flags counts
#define PLAIN HEAD("\1\0", "\0\1\0\0\0\0\0\0")
#define WITH_OPT HEAD("\1\0", "\0\1\0\0\0\0\0\1")
#define A_IN "\0\1\0\1"
#define ASKED "\3WwW\7example\0" A_IN
#define OPT(size, version) "\0\0\x29" size "\0" version "\0\0\0\0"
#define ROW(why, message, ...)                                                                     \
	{                                                                                          \
		why, message, sizeof(message) - 1, __VA_ARGS__                                     \
	}

static const struct {
	const char *why, *message;
	size_t len;
	const char *name; /* NULL if it is malformed */
	unsigned udp_max;
	ns_rcode unsupported;
} rows[] = {
	ROW("a name is lower-cased", PLAIN ASKED, "www.example", 512, 0),
	ROW("EDNS raises the size", WITH_OPT ASKED OPT("\4\0", "\0"), "www.example", 1024, 0),
	ROW("but not past ours", WITH_OPT ASKED OPT("\xff\xff", "\0"), "www.example", 1232, 0),
	ROW("and never lowers it", WITH_OPT ASKED OPT("\0\1", "\0"), "www.example", 512, 0),
	ROW("a later EDNS", WITH_OPT ASKED OPT("\2\0", "\1"), "www.example", 512, ns_r_badvers),
	ROW("another class", PLAIN "\1a\0\0\1\0\3", "a", 512, ns_r_notimpl),
	ROW("another opcode", HEAD("\x28\0", "\0\1\0\0\0\0\0\0") ASKED, "www.example", 512,
	    ns_r_notimpl),
	ROW("a dot in a label is no name", PLAIN "\5a.com\0" A_IN, "", 512, 0),
	ROW("a NUL in a label is no name", PLAIN "\3a\0b\3com\0" A_IN, "", 512, 0),
	ROW("the root is no name", PLAIN "\0" A_IN, "", 512, 0),
	ROW("nothing", "", NULL, 0, 0),
	ROW("a header alone", PLAIN, NULL, 0, 0),
	ROW("a reply", HEAD("\x81\0", "\0\1\0\0\0\0\0\0") ASKED, NULL, 0, 0),
	ROW("two questions", HEAD("\1\0", "\0\2\0\0\0\0\0\0") ASKED ASKED, NULL, 0, 0),
	ROW("a name that points to itself", PLAIN "\xc0\x0c" A_IN, NULL, 0, 0),
	ROW("bytes after the end", PLAIN ASKED "x", NULL, 0, 0),
	ROW("a missing OPT", WITH_OPT ASKED, NULL, 0, 0),
	ROW("a record that is no OPT", WITH_OPT ASKED "\0\0\x10\0\1\0\0\0\0\0\0", NULL, 0, 0),
};

START_TEST(a_query_is_read_strictly)
{
	struct query query;
	int err = query_parse(reader_of(rows[_i].message, rows[_i].len), &query);

	ck_assert_msg(err == (rows[_i].name ? 0 : -EBADMSG), "%s", rows[_i].why);
	if (err)
		return;
	ck_assert_str_eq(query.question.name.text, rows[_i].name);
	ck_assert_uint_eq(query.udp_max, rows[_i].udp_max);
	ck_assert_int_eq(query.unsupported, rows[_i].unsupported);
}
END_TEST

static int parse_name_of(size_t wire_len, struct query *out)
{
	AUTO_BUF struct buf message = { 0 };

	buf_add(&message, PLAIN, NS_HFIXEDSZ);
	for (size_t left = wire_len - 1, label; left; left -= label + 1) {
		label = MIN(left - 1, NS_MAXLABEL);
		buf_add_uint(&message, label, 1);
		memset(buf_reserve(&message, label), 'a', label);
		message.len += label;
	}
	buf_add(&message, "\0" A_IN, 5);
	return query_parse(buf_reader(&message), out);
}

START_TEST(a_name_may_take_255_bytes_and_no_more)
{
	struct query query;

	ck_assert_int_eq(parse_name_of(NS_MAXCDNAME, &query), 0);
	ck_assert_uint_eq(query.question.name.len, HOSTNAME_MAX);
	ck_assert_int_eq(parse_name_of(NS_MAXCDNAME + 1, &query), -EBADMSG);
}
END_TEST

START_TEST(a_query_may_be_padded_up_to_the_limit)
{
	static const char start[] = WITH_OPT ASKED "\0\0\x29\2\0\0\0\0\0";
	size_t padding = QUERY_SIZE_MAX + _i - (sizeof(start) - 1) - NS_INT16SZ;
	AUTO_BUF struct buf message = { 0 };
	struct query query;

	buf_add(&message, start, sizeof(start) - 1);
	buf_add_uint(&message, padding, 2);
	memset(buf_reserve(&message, padding), 0, padding);
	message.len += padding;
	ck_assert_int_eq(query_parse(buf_reader(&message), &query), _i ? -EBADMSG : 0);
}
END_TEST

START_TEST(a_reply_repeats_the_question_as_spelled_and_extends_the_rcode)
{
	static const char expected[] =
		HEAD("\x81\x80", "\0\1\0\0\0\0\0\1") ASKED "\0\0\x29\x04\xd0\1\0\0\0\0\0";
	AUTO_BUF struct buf reply = { 0 };
	struct query query;

	ck_assert_int_eq(query_parse(BYTES(WITH_OPT ASKED OPT("\2\0", "\1")), &query), 0);
	query_reply(&query, &(struct answer){ .rcode = query.unsupported }, 0, 512, &reply);
	ck_assert_uint_eq(reply.len, sizeof(expected) - 1);
	ck_assert_mem_eq(reply.data, expected, reply.len);
}
END_TEST

START_TEST(a_reply_holds_every_whole_record_that_fits_and_says_if_any_did_not)
{
	const size_t record_size = 16;
	uint64_t seed = 1;

	for (int round = 0; round < 2000; round++) {
		struct query query = wire_query("www.example", ns_t_a);
		AUTO_ANSWER struct answer answer = { 0 };
		AUTO_BUF struct buf reply = { 0 };
		size_t max = NS_PACKETSZ + unit_random(&seed, 800);
		ns_msg parsed;

		query.edns = unit_random(&seed, 2);
		for (uint32_t n = unit_random(&seed, 100); n; n--) {
			struct addr addr = addr_from_ipv4(&n);

			answer_add_address(&answer, ns_t_a, &addr);
		}
		query_reply(&query, &answer, 7, max, &reply);
		ck_assert_uint_le(reply.len, max);
		ck_assert_int_eq(ns_initparse(reply.data, reply.len, &parsed), 0);
		ck_assert_int_eq(ns_msg_count(parsed, ns_s_ar), query.edns);
		bool cut = ns_msg_count(parsed, ns_s_an) < answer.n_answers;
		ck_assert_int_eq(ns_msg_getflag(parsed, ns_f_tc), cut);
		ck_assert(!cut || reply.len + record_size > max);
	}
}
END_TEST

START_TEST(whatever_is_accepted_gets_a_well_formed_reply_about_the_judged_name)
{
	uint64_t seed = 2;
	unsigned named = 0;

	for (int round = 0; round < 50000; round++) {
		static const char sample[] = WITH_OPT ASKED OPT("\4\0", "\0");
		AUTO_BUF struct buf message = { 0 };
		AUTO_BUF struct buf reply = { 0 };
		struct query query;
		ns_msg parsed;
		ns_rr asked;

		buf_add(&message, sample, sizeof(sample) - 1);
		wire_damage(&message, &seed);
		if (query_parse(buf_reader(&message), &query))
			continue;
		query_reply(&query, &(struct answer){ 0 }, 0, query.udp_max, &reply);
		ck_assert(ns_initparse(reply.data, reply.len, &parsed) == 0 &&
			  ns_parserr(&parsed, ns_s_qd, 0, &asked) == 0 &&
			  (!query.question.name.len ||
			   strcasecmp(asked.name, query.question.name.text) == 0));
		named += query.question.name.len > 0;
	}
	ck_assert_uint_gt(named, 1000);
}
END_TEST

void unit_add_tests(TCase *tests)
{
	tcase_add_loop_test(tests, a_query_is_read_strictly, 0, COUNT(rows));
	tcase_add_test(tests, a_name_may_take_255_bytes_and_no_more);
	tcase_add_loop_test(tests, a_query_may_be_padded_up_to_the_limit, 0, 2);
	tcase_add_test(tests, a_reply_repeats_the_question_as_spelled_and_extends_the_rcode);
	tcase_add_test(tests, a_reply_holds_every_whole_record_that_fits_and_says_if_any_did_not);
	tcase_add_test(tests, whatever_is_accepted_gets_a_well_formed_reply_about_the_judged_name);
}
