#include "tests/unit/unit.h"

#include <errno.h>
#include <jansson.h>
#include <stdio.h>

#include "policyd/fields.h"
#include "policyd/pins.h"

static struct pin pin_of(uint32_t name, uint32_t addr, int64_t expires, bool needed)
{
	struct pin pin = { .addr = addr_from_ipv4(&addr), .expires = expires, .needed = needed };

	pin.name.len = snprintf(pin.name.text, sizeof(pin.name.text), "n%u.example", name);
	return pin;
}

static int add(struct pins *pins, struct pin pin, int64_t now)
{
	return pins_add(pins, &pin, now);
}

static bool have(const struct pins *pins, uint32_t name, uint32_t addr, int64_t now)
{
	struct pin pin = pin_of(name, addr, 0, false);

	return pins_have(pins, &pin.addr, &pin.name, now);
}

START_TEST(pins_agree_with_a_plain_table_of_expiries)
{
	static int64_t expiries[40][10];
	struct pins *pins = pins_new();
	uint64_t state = 3;

	for (int64_t now = 1; now < 50000; now++) {
		uint32_t name = unit_random(&state, 40), addr = unit_random(&state, 10);
		struct pin pin = pin_of(name, addr, now + unit_random(&state, 1000), true);
		size_t live = 0;

		for (size_t i = 0; i < COUNT(expiries); i++)
			live += expiries[i][addr] > now;
		if (have(pins, name, addr, now) != (expiries[name][addr] > now) ||
		    pins_of(pins, &pin.addr, now).count != live || add(pins, pin, now))
			ck_abort_msg("they differ at %lld", (long long)now);
		expiries[name][addr] = MAX(expiries[name][addr], pin.expires);
	}
	pins_free(pins);
}
END_TEST

START_TEST(an_open_flow_keeps_its_pin_but_revives_none)
{
	struct pins *pins = pins_new();
	struct addr addr = pin_of(0, 1, 0, true).addr;

	add(pins, pin_of(1, 1, 100, true), 0);
	add(pins, pin_of(2, 1, 10, true), 0);
	pins_hold(pins, &addr, 50);
	ck_assert(have(pins, 1, 1, 5000));
	ck_assert(!have(pins, 2, 1, 50));
	pins_release(pins, &addr);
	ck_assert(!have(pins, 1, 1, 5000));
	pins_free(pins);
}
END_TEST

START_TEST(a_full_table_evicts_only_pins_that_nothing_needs)
{
	struct pins *pins = pins_new();

	for (uint32_t i = 0; i < PINS_MAX; i++)
		if (add(pins, pin_of(i, i, 10000, i != 777), 0))
			ck_abort_msg("pin %u was refused", i);
	ck_assert_int_eq(add(pins, pin_of(0, 1, 10000, true), 0), 0);
	ck_assert(!have(pins, 777, 777, 0));
	ck_assert_int_eq(add(pins, pin_of(0, 2, 10000, true), 0), -ENOBUFS);
	ck_assert_int_eq(add(pins, pin_of(5, 5, 20000, true), 0), 0);
	ck_assert_uint_eq(pins_count(pins), PINS_MAX);
	ck_assert_int_eq(add(pins, pin_of(0, 2, 20000, true), 10000), 0);
	pins_free(pins);
}
END_TEST

START_TEST(a_shortened_record_is_valid_json_within_its_budget)
{
	static const char awkward[] = "a\"\\\n\xffu";
	struct fields fields = { 0 };
	uint64_t state = 4;
	char value[600], key[8];

	for (int round = 0; round < 3000; round++) {
		AUTO_BUF struct buf json = { 0 };
		size_t kept = 0, given = 0;

		fields_reset(&fields, unit_random(&state, 3000));
		for (int member = 0; member < 4; member++) {
			size_t len = unit_random(&state, 200);

			for (size_t i = 0; i < len; i++)
				value[i] = awkward[unit_random(&state, sizeof(awkward))];
			snprintf(key, sizeof(key), "k%d", member);
			fields_bytes(&fields, key, reader_of(value, len));
			given += len + 1;
		}
		fields_object(&fields, &json);
		json_auto_t *parsed = json_loads(buf_text(&json), JSON_ALLOW_NUL, NULL);
		const json_t *text;
		const char *name;
		json_object_foreach(parsed, name, text)
			for (size_t i = 0; i <= json_string_length(text); i++)
				kept += (json_string_value(text)[i] & 0xc0) != 0x80;
		if (!parsed || fields.text.len > fields.budget ||
		    fields.truncated != (kept < given))
			ck_abort_msg("round %d: %s", round, buf_text(&json));
	}
	buf_free(&fields.text);
}
END_TEST

void unit_add_tests(TCase *tests)
{
	tcase_add_test(tests, pins_agree_with_a_plain_table_of_expiries);
	tcase_add_test(tests, an_open_flow_keeps_its_pin_but_revives_none);
	tcase_add_test(tests, a_full_table_evicts_only_pins_that_nothing_needs);
	tcase_add_test(tests, a_shortened_record_is_valid_json_within_its_budget);
}
