#include "tests/unit/unit.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

#include "common/addr.h"
#include "common/buf.h"
#include "common/hostname.h"
#include "common/table.h"

#define LABEL_63 "a23456789012345678901234567890123456789012345678901234567890123"

static const struct {
	const char *claim, *text, *name; /* NULL if it is refused */
} names[] = {
	{ "case and outer dots go", ".API.Example.COM.", "api.example.com" },
	{ "underscores are allowed", "_srv._tcp.example", "_srv._tcp.example" },
	{ "a label may have 63 bytes", LABEL_63 ".example", LABEL_63 ".example" },
	{ "a label may not have 64", LABEL_63 "4.example", NULL },
	{ "a name may not have 255", LABEL_63 "." LABEL_63 "." LABEL_63 "." LABEL_63, NULL },
	{ "no empty label", "a..example", NULL },
	{ "digits and dots are no name", "10.1", NULL },
	{ "dots alone are no name", "..", NULL },
	{ "no port", "example.com:443", NULL },
	{ "no byte past ASCII", "b\303\274cher.example", NULL },
};

START_TEST(names_are_normalised_or_refused)
{
	struct hostname name;
	int err = hostname_parse(reader_of_text(names[_i].text), &name);

	ck_assert_msg(err == (names[_i].name ? 0 : -EINVAL), "%s", names[_i].claim);
	ck_assert_str_eq(name.text, names[_i].name ? names[_i].name : "");
}
END_TEST

START_TEST(a_name_takes_letters_digits_and_three_marks_only)
{
	for (int c = 0; c <= UINT8_MAX; c++) {
		struct hostname name;
		int err = hostname_parse(reader_of((uint8_t[]){ 'a', c, 'z' }, 3), &name);

		ck_assert_msg(!err == (isalnum(c) || c == '-' || c == '_' || c == '.'), "%d", c);
		ck_assert_int_eq(err ? name.len : name.text[1], err ? 0 : tolower(c));
	}
}
END_TEST

static const struct {
	const char *text, *endpoint; /* NULL if it is refused */
} endpoints[] = {
	{ "192.0.2.1", "192.0.2.1:53" },
	{ "192.0.2.1:5353", "192.0.2.1:5353" },
	{ "2001:DB8::1", "[2001:db8::1]:53" },
	{ "[2001:db8::1]", "[2001:db8::1]:53" },
	{ "[2001:db8::1]:65535", "[2001:db8::1]:65535" },
	{ "::ffff:192.0.2.1", "192.0.2.1:53" },
	{ "192.0.2.1:0", NULL },
	{ "192.0.2.1:65536", NULL },
	{ "192.0.2.1:", NULL },
	{ "[2001:db8::1", NULL },
	{ "[2001:db8::1]53", NULL },
	{ "192.0.2", NULL },
	{ "", NULL },
};

START_TEST(endpoints_are_parsed_or_refused)
{
	struct endpoint endpoint;
	int err = endpoint_parse(endpoints[_i].text, 53, &endpoint);

	ck_assert_int_eq(err, endpoints[_i].endpoint ? 0 : -EINVAL);
	struct addr_text text = endpoint_text(&endpoint);
	if (!err)
		ck_assert_str_eq(text.text, endpoints[_i].endpoint);
}
END_TEST

START_TEST(a_prefix_ends_at_its_last_bit)
{
	for (unsigned bit = 0; bit < 128; bit++) {
		struct addr zeros = { 0 }, one = { 0 };

		one.bytes[bit / 8] = 0x80 >> bit % 8;
		ck_assert(addr_in_prefix(&one, &zeros, bit));
		ck_assert(!addr_in_prefix(&one, &zeros, bit + 1));
	}
}
END_TEST

START_TEST(a_readers_failure_sticks)
{
	struct reader r = reader_of("\0\3ab", 4);
	struct reader inner = reader_vec16(&r);

	ck_assert(reader_failed(inner) && reader_failed(r));
	ck_assert_uint_eq(reader_u8(&r), 0);
	ck_assert(reader_failed(reader_take(&r, 0)));
	ck_assert(!reader_done(&r));
}
END_TEST

START_TEST(a_queue_gives_back_what_went_in_and_stays_small)
{
	AUTO_BUF struct buf queue = { 0 };
	uint64_t state = 1;
	uint8_t in = 0, out = 0;

	for (int step = 0; step < 20000; step++) {
		for (uint32_t n = queue.len < 4000 ? unit_random(&state, 300) : 0; n--; in++)
			buf_add(&queue, &in, 1);
		size_t len = unit_random(&state, 250);
		len = MIN(len, queue.len);
		for (size_t i = 0; i < len; i++)
			if (queue.data[i] != out++)
				ck_abort_msg("a byte changed at step %d", step);
		buf_consume(&queue, len);
	}
	ck_assert_uint_le(queue.capacity, 20000);
}
END_TEST

START_TEST(any_bytes_make_printable_json)
{
	AUTO_BUF struct buf json = { 0 };

	buf_add_json(&json, reader_of("a\"\\\n\0\x1b\x7f\xff", 8));
	ck_assert_str_eq(buf_text(&json), "\"a\\\"\\\\\\u000a\\u0000\\u001b\\u007f\\u00ff\"");
}
END_TEST

START_TEST(a_table_agrees_with_an_array)
{
	static struct item {
		struct table_node node;
		uint32_t key;
		bool present;
	} items[2000];
	struct table table = { 0 };
	uint64_t state = 2;
	size_t count = 0;

	for (int step = 0; step < 100000; step++) {
		uint32_t key = unit_random(&state, COUNT(items));
		struct item *item = &items[key];

		if (TABLE_FIND(&table, &key, sizeof(key), struct item, node) !=
		    (item->present ? item : NULL))
			ck_abort_msg("they differ at step %d", step);
		item->key = key;
		if (item->present)
			table_remove(&table, &item->node);
		else
			table_add(&table, &item->node, &item->key, sizeof(item->key));
		count += (item->present = !item->present) ? 1 : -1;
	}
	TABLE_FOREACH(node, &table) {
		table_remove(&table, node);
		count--;
	}
	ck_assert_uint_eq(count, 0);
	ck_assert_ptr_null(table.buckets);
}
END_TEST

void unit_add_tests(TCase *tests)
{
	tcase_add_test(tests, a_name_takes_letters_digits_and_three_marks_only);
	tcase_add_loop_test(tests, names_are_normalised_or_refused, 0, COUNT(names));
	tcase_add_loop_test(tests, endpoints_are_parsed_or_refused, 0, COUNT(endpoints));
	tcase_add_test(tests, a_prefix_ends_at_its_last_bit);
	tcase_add_test(tests, a_readers_failure_sticks);
	tcase_add_test(tests, a_queue_gives_back_what_went_in_and_stays_small);
	tcase_add_test(tests, any_bytes_make_printable_json);
	tcase_add_test(tests, a_table_agrees_with_an_array);
}
