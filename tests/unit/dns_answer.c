#include <errno.h>
#include <stdio.h>

#include "tests/unit/dns_wire.h"

#define NAME "www.example"
#define ADDRESS_1 BYTES("\xc6\x33\x64\1")
#define ADDRESS_2 BYTES("\xc6\x33\x64\2")
/* Both names point to "example" in the question; the minimum is 30. */
#define SOA BYTES("\2ns\xc0\x10\xc0\x10\0\0\0\1\0\0\0\2\0\0\0\3\0\0\0\4\0\0\0\x1e")

static struct buf upstream;

/* What a guest that asks for `type` is told of `upstream`, as libresolv reads it. */
struct told {
	int err;
	ns_msg message;
	struct answer answer;
	struct buf reply, addresses;
};

static void told_free(struct told *told)
{
	answer_free(&told->answer);
	buf_free(&told->reply);
	buf_free(&told->addresses);
}
#define AUTO_TOLD __attribute__((cleanup(told_free)))

static struct told tell(uint16_t type)
{
	struct query query = wire_query(NAME, type);
	struct told told = { 0 };

	told.err = answer_parse(buf_reader(&upstream), &query.question, &told.answer);
	buf_free(&upstream);
	answer_addresses(&told.answer, &told.addresses);
	query_reply(&query, &told.answer, told.answer.ttl, NS_MAXMSG, &told.reply);
	ck_assert_int_eq(ns_initparse(told.reply.data, told.reply.len, &told.message), 0);
	return told;
}

static void assert_record(struct told *told, ns_sect section, int index, const char *owner,
			  struct reader data)
{
	ns_rr rr;

	ck_assert_int_eq(ns_parserr(&told->message, section, index, &rr), 0);
	ck_assert_str_eq(rr.name, owner);
	ck_assert_uint_eq(rr.ttl, told->answer.ttl);
	ck_assert_uint_eq(rr.rdlength, data.len);
	ck_assert_mem_eq(rr.rdata, data.data, data.len);
}

static void write_chain_with_strays(void)
{
	wire_start(&upstream, FLAG_REPLY, NAME, ns_t_a);
	wire_record(&upstream, ns_s_an, "EDGE.cdn", ns_t_a, 90, ADDRESS_1);
	wire_record(&upstream, ns_s_an, "other", ns_t_a, 1, ADDRESS_2);
	wire_record(&upstream, ns_s_an, "mid.cdn", ns_t_a, 1, ADDRESS_2);
	wire_record(&upstream, ns_s_an, "edge.cdn", ns_t_aaaa, 1, BYTES("0123456789abcdef"));
	wire_cname(&upstream, "mid.cdn", "edge.cdn", 40);
	wire_cname(&upstream, NAME, "mid.cdn", 300);
	wire_record(&upstream, ns_s_ns, "example", ns_t_soa, 1, SOA);
	wire_record(&upstream, ns_s_ar, "edge.cdn", ns_t_a, 1, ADDRESS_2);
}

START_TEST(only_the_chain_and_its_end_are_kept_with_their_least_ttl)
{
	write_chain_with_strays();
	AUTO_TOLD struct told told = tell(ns_t_a);

	ck_assert_int_eq(ns_msg_count(told.message, ns_s_an), 3);
	ck_assert_int_eq(ns_msg_count(told.message, ns_s_ns), 0);
	ck_assert_int_eq(ns_msg_count(told.message, ns_s_ar), 0);
	ck_assert_uint_eq(told.answer.ttl, 40);
	assert_record(&told, ns_s_an, 0, NAME, BYTES("\3mid\3cdn\0"));
	assert_record(&told, ns_s_an, 1, "mid.cdn", BYTES("\4edge\3cdn\0"));
	assert_record(&told, ns_s_an, 2, "edge.cdn", ADDRESS_1);
	ck_assert_uint_eq(told.addresses.len, sizeof(struct addr));
	ck_assert_str_eq(addr_text((struct addr *)told.addresses.data).text, "198.51.100.1");
}
END_TEST

START_TEST(a_chain_may_have_16_links_and_no_more)
{
	char from[16] = NAME;

	wire_start(&upstream, FLAG_REPLY, NAME, ns_t_a);
	for (int i = 0; i < ANSWER_CHAIN_MAX + _i; i++) {
		char to[sizeof(from)];

		snprintf(to, sizeof(to), "link%d", i);
		wire_cname(&upstream, from, to, 60);
		memcpy(from, to, sizeof(to));
	}
	wire_record(&upstream, ns_s_an, from, ns_t_a, 60, ADDRESS_1);
	AUTO_TOLD struct told told = tell(ns_t_a);
	ck_assert_int_eq(told.err, _i ? -ELOOP : 0);
	ck_assert_int_eq(told.answer.rcode, _i ? ns_r_servfail : ns_r_noerror);
	ck_assert_uint_eq(told.addresses.len, _i ? 0 : sizeof(struct addr));
}
END_TEST

START_TEST(a_no_lasts_as_long_as_its_soa_says_and_not_at_all_without_one)
{
	wire_start(&upstream, FLAG_REPLY | ns_r_nxdomain, NAME, ns_t_a);
	wire_record(&upstream, ns_s_an, NAME, ns_t_a, 60, ADDRESS_1);
	if (_i)
		wire_record(&upstream, ns_s_ns, "example", ns_t_soa, 600, SOA);
	AUTO_TOLD struct told told = tell(ns_t_a);
	ck_assert_int_eq(told.answer.rcode, ns_r_nxdomain);
	ck_assert_int_eq(ns_msg_count(told.message, ns_s_an), 0);
	ck_assert_int_eq(ns_msg_count(told.message, ns_s_ns), _i);
	ck_assert_uint_eq(told.answer.ttl, _i ? 30 : 0);
}
END_TEST

#define ROW(why, type, sent, kept)                                                                 \
	{                                                                                          \
		why, type, sent, sizeof(sent) - 1, kept, sizeof(kept) - 1                          \
	}
#define SERVICE "\0\1\0"
#define ALPN "\0\1\0\3\2h2"
#define PORT "\0\3\0\2\1\xbb"
#define HINT4 "\0\4\0\4abcd"
#define ECH "\0\5\0\3ech"
#define HINT6                                                                                      \
	"\0\6\0\x10"                                                                               \
	"0123456789abcdef"

static const struct {
	const char *why;
	uint16_t type;
	const char *sent;
	size_t sent_len;
	const char *kept; /* empty if the reply is refused */
	size_t kept_len;
} rows[] = {
	ROW("hints and ECH go", TYPE_HTTPS, SERVICE ALPN PORT HINT4 ECH HINT6, SERVICE ALPN PORT),
	ROW("from SVCB too", TYPE_SVCB, SERVICE HINT4, SERVICE),
	ROW("and stop being mandatory", TYPE_HTTPS, SERVICE "\0\0\0\4\0\1\0\5" ALPN ECH,
	    SERVICE "\0\0\0\2\0\1" ALPN),
	ROW("an empty list goes", TYPE_HTTPS, SERVICE "\0\0\0\2\0\5" ECH, SERVICE),
	ROW("a cut parameter", TYPE_HTTPS, SERVICE "\0\1\0\x09h2", ""),
	ROW("a compressed name is spelled out", ns_t_mx, "\0\5\2mx\xc0\x10", "\0\5\2mx\7example\0"),
	ROW("a CNAME that was asked for", ns_t_cname, "\xc0\x10", "\7example\0"),
	ROW("a name that points to itself", ns_t_ptr, "\xc0\x34", ""),
	ROW("text is not looked into", ns_t_txt, "\2\xc0\x10", "\2\xc0\x10"),
	ROW("a long address", ns_t_a, "12345", ""),
	ROW("a short address", ns_t_aaaa, "1234", ""),
};

START_TEST(record_data_stands_alone_and_names_no_unpinned_address)
{
	wire_start(&upstream, FLAG_REPLY, NAME, rows[_i].type);
	wire_record(&upstream, ns_s_an, NAME, rows[_i].type, UINT32_MAX,
		    reader_of(rows[_i].sent, rows[_i].sent_len));
	AUTO_TOLD struct told told = tell(rows[_i].type);
	ck_assert_msg(told.err == (rows[_i].kept_len ? 0 : -EBADMSG), "%s", rows[_i].why);
	ck_assert_uint_eq(told.answer.ttl, told.err ? 0 : ANSWER_TTL_MAX);
	if (!told.err)
		assert_record(&told, ns_s_an, 0, NAME, reader_of(rows[_i].kept, rows[_i].kept_len));
}
END_TEST

static void add_addresses_in(ns_msg *message, ns_sect section, struct buf *out)
{
	for (int i = 0; i < ns_msg_count(*message, section); i++) {
		ns_rr rr;

		ck_assert_int_eq(ns_parserr(message, section, i, &rr), 0);
		if (rr.type == ns_t_a)
			buf_add(out, "\0\0\0\0\0\0\0\0\0\0\xff\xff", 12);
		if (rr.type == ns_t_a || rr.type == ns_t_aaaa)
			buf_add(out, rr.rdata, rr.rdlength);
	}
}

START_TEST(whatever_a_resolver_sends_the_guest_sees_just_the_reported_addresses)
{
	static const uint16_t types[] = { ns_t_a, ns_t_aaaa, ns_t_cname, ns_t_txt };
	uint64_t seed = 3;
	unsigned with_addresses = 0;

	for (int round = 0; round < 10000; round++) {
		AUTO_BUF struct buf seen = { 0 };

		write_chain_with_strays();
		wire_damage(&upstream, &seed);
		AUTO_TOLD struct told told = tell(types[unit_random(&seed, COUNT(types))]);
		for (ns_sect section = ns_s_an; section <= ns_s_ar; section++)
			add_addresses_in(&told.message, section, &seen);
		ck_assert_uint_eq(seen.len, told.addresses.len);
		ck_assert(!seen.len || memcmp(seen.data, told.addresses.data, seen.len) == 0);
		with_addresses += seen.len > 0;
	}
	ck_assert_uint_gt(with_addresses, 500);
}
END_TEST

void unit_add_tests(TCase *tests)
{
	tcase_add_test(tests, only_the_chain_and_its_end_are_kept_with_their_least_ttl);
	tcase_add_loop_test(tests, a_chain_may_have_16_links_and_no_more, 0, 2);
	tcase_add_loop_test(tests, a_no_lasts_as_long_as_its_soa_says_and_not_at_all_without_one, 0,
			    2);
	tcase_add_loop_test(tests, record_data_stands_alone_and_names_no_unpinned_address, 0,
			    COUNT(rows));
	tcase_add_test(tests, whatever_a_resolver_sends_the_guest_sees_just_the_reported_addresses);
}
