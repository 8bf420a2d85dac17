/* Scrubbing's promises, on seeded random values and texts. */
#include <stdlib.h>

#include "secretd/messages.h"
#include "tests/unit/secret_random.h"

#define ROUNDS 1500
#define PLACEHOLDER "(STAND-IN)"
#define VALUE_BYTES "abc/+ \"&"

struct fixture {
	struct keyring *keyring;
	struct lease lease;
};

static void add_value(struct keyring *keyring, const char *value)
{
	Vault__Entry entry = VAULT__ENTRY__INIT, *entries = &entry;
	Vault vault = VAULT__INIT;
	uint8_t packed[512];

	entry.name = "KEY";
	entry.value = (ProtobufCBinaryData){ strlen(value), (uint8_t *)value };
	vault.entries = &entries;
	vault.n_entries = 1;
	ck_assert_int_eq(keyring_add_vault(keyring, reader_of(packed, vault__pack(&vault, packed))),
			 0);
}

/* Puts a new generation in force, as a Configure does. */
static void configure(struct fixture *f, const char *value)
{
	HostPattern any = HOST_PATTERN__INIT, *hosts = &any;
	Secret secret = SECRET__INIT, *secrets = &secret;
	Policy settings = POLICY__INIT;
	struct keyring *next = keyring_new();

	any.kind = HOST_PATTERN__KIND__ANY;
	secret.name = "KEY";
	secret.placeholder = PLACEHOLDER;
	secret.hosts = &hosts;
	secret.n_hosts = 1;
	settings.secrets = &secrets;
	settings.n_secrets = 1;
	add_value(next, value);
	keyring_seal(next, &settings, f->keyring);
	keyring_release(f->keyring);
	f->keyring = next;
}

static void start(struct fixture *f, const char *value)
{
	static const struct hostname host = { 11, "example.com" };
	static const struct request_decision decision;

	f->keyring = NULL;
	configure(f, value);
	lease_init(&f->lease, &f->keyring, &host, &decision);
}

static void stop(struct fixture *f)
{
	lease_free(&f->lease);
	keyring_release(f->keyring);
}

static void add_echoes(uint64_t *seed, const struct buf *value, struct buf *out)
{
	buf_reserve(out, 1);
	for (unsigned parts = unit_random(seed, 10); parts; parts--) {
		escape_add(unit_random(seed, ESCAPES), buf_reader(value), out);
		out->len -= unit_random(seed, 4) == 0;
		add_random(seed, "abc\n", unit_random(seed, 2) * unit_random(seed, 300), out);
	}
}

static struct reader next_piece(uint64_t *seed, struct reader *rest)
{
	return reader_take(rest, unit_random(seed, MIN(rest->len, 100) + 1));
}

static bool holds(const struct buf *text, const struct buf *value)
{
	bool found = false;

	for (enum escape escape = 0; escape < ESCAPES; escape++) {
		AUTO_BUF struct buf form = { 0 };

		escape_add(escape, buf_reader(value), &form);
		found |= text->len && memmem(text->data, text->len, form.data, form.len);
	}
	return found;
}

START_TEST(no_value_survives_and_any_split_gives_the_same_output)
{
	for (uint64_t round = 0, seed = 1; round < ROUNDS; round++) {
		AUTO_BUF struct buf value = { 0 }, text = { 0 }, whole = { 0 }, split = { 0 };
		struct fixture f;

		add_random(&seed, VALUE_BYTES, 1 + unit_random(&seed, 60), &value);
		start(&f, buf_text(&value));
		add_echoes(&seed, &value, &text);
		struct scrub scrub = { .lease = &f.lease, .same_length = round % 2 };
		scrub_feed(&scrub, buf_reader(&text), true, &whole);
		for (struct reader rest = buf_reader(&text); rest.len;)
			scrub_feed(&scrub, next_piece(&seed, &rest), false, &split);
		scrub_feed(&scrub, reader_of("", 0), true, &split);
		ck_assert_str_eq(buf_text(&split), buf_text(&whole));
		ck_assert(!holds(&whole, &value));
		ck_assert(!scrub.same_length || whole.len == text.len);
		scrub_free(&scrub);
		stop(&f);
	}
}
END_TEST

/* The text is made of near misses of the first value, which mean nothing to the second. */
START_TEST(what_is_held_back_does_not_depend_on_the_value)
{
	for (uint64_t round = 0, seed = 2; round < ROUNDS; round++) {
		AUTO_BUF struct buf near = { 0 }, far = { 0 }, out = { 0 };
		size_t len = 2 + unit_random(&seed, 60);
		struct fixture f[2];

		add_random(&seed, "abc", len - 1, &near);
		buf_add_text(&near, "z");
		add_random(&seed, "XYZ/+=", len, &far);
		start(&f[0], buf_text(&near));
		start(&f[1], buf_text(&far));
		struct scrub a = { .lease = &f[0].lease }, b = { .lease = &f[1].lease };
		for (int step = 0; step < 20; step++) {
			bool ends_line = unit_random(&seed, 8) == 0;
			struct reader piece =
				ends_line ? reader_of(&"\r\n"[step % 3], 1)
					  : reader_of(near.data, unit_random(&seed, len));

			scrub_feed(&a, piece, false, &out);
			scrub_feed(&b, piece, false, &out);
			if (a.held.len != b.held.len || a.held.len >= (ends_line ? 1 : 3 * len))
				ck_abort_msg("%zu and %zu bytes are held", a.held.len, b.held.len);
		}
		scrub_free(&a);
		scrub_free(&b);
		stop(&f[0]);
		stop(&f[1]);
	}
}
END_TEST

static void expect_scrubbed(const struct fixture *f, const char *text, const char *wanted)
{
	AUTO_BUF struct buf out = { 0 };

	ck_assert(scrub_text(&f->lease, reader_of_text(text), &out));
	ck_assert_str_eq(buf_text(&out), wanted);
}

START_TEST(a_lease_follows_rotations_and_remembers_what_it_sent)
{
	static const char *const values[] = { "second", "third", "fourth", "fourth" };
	struct fixture f;

	start(&f, " first ");
	f.lease.spent = true;
	for (size_t i = 0; i < COUNT(values); i++) {
		configure(&f, values[i]);
		lease_renew(&f.lease);
	}
	expect_scrubbed(&f, "first,second,third,fourth",
			PLACEHOLDER ",second," PLACEHOLDER "," PLACEHOLDER);
	stop(&f);
}
END_TEST

/* Appends the payloads of short frames, with a bar after each message. */
static void unframe(struct reader frames, struct buf *out)
{
	for (bool begun = false; frames.len;) {
		uint8_t first = reader_u8(&frames);
		size_t len = reader_u8(&frames);
		struct reader payload =
			reader_take(&frames, len == 126 ? reader_u16(&frames) : len);

		ck_assert(!reader_failed(payload) && (first & 0x7f) == (begun ? 0 : 1));
		begun = !(first & 0x80);
		buf_add(out, payload.data, payload.len);
		buf_add_text(out, begun ? "" : "|");
	}
}

static void add_fragments(uint64_t *seed, struct reader message, struct buf *out)
{
	uint8_t opcode = 1;

	do {
		struct reader part = next_piece(seed, &message);

		buf_add_uint(out, opcode | (message.len ? 0 : 0x80), 1);
		buf_add_uint(out, part.len, 1);
		buf_add(out, part.data, part.len);
		opcode = 0;
	} while (message.len);
}

START_TEST(a_websocket_message_is_scrubbed_however_it_is_fragmented_and_split)
{
	for (uint64_t round = 0, seed = 3; round < ROUNDS / 5; round++) {
		AUTO_BUF struct buf value = { 0 }, in = { 0 }, out = { 0 }, got = { 0 },
				    wanted = { 0 };
		struct websocket socket = { 0 };
		struct fixture f;

		add_random(&seed, VALUE_BYTES, 8 + unit_random(&seed, 60), &value);
		start(&f, buf_text(&value));
		struct scrub scrub = { .lease = &f.lease };
		for (int count = 0; count < 3; count++) {
			AUTO_BUF struct buf message = { 0 };

			add_echoes(&seed, &value, &message);
			add_fragments(&seed, buf_reader(&message), &in);
			scrub_feed(&scrub, buf_reader(&message), true, &wanted);
			buf_add_text(&wanted, "|");
		}
		for (struct reader rest = buf_reader(&in); rest.len;)
			ck_assert_ptr_null(
				websocket_feed(&socket, &scrub, next_piece(&seed, &rest), &out));
		unframe(buf_reader(&out), &got);
		ck_assert_str_eq(buf_text(&got), buf_text(&wanted));
		websocket_free(&socket);
		stop(&f);
	}
}
END_TEST

static const struct {
	const char *claim, *frames;
} bad_frames[] = {
	{ "a compressed frame", "\xc1\x01." },
	{ "a masked frame", "\x81\x81....." },
	{ "a continuation of nothing", "\x80\x01." },
	{ "a message inside another", "\x01\x01.\x81\x01." },
	{ "a long control frame", "\x89\x7e\x01\x01" },
	{ "a fragmented control frame", "\x09\x01." },
};

START_TEST(frames_that_cannot_be_scrubbed_are_refused)
{
	AUTO_BUF struct buf out = { 0 };
	struct websocket socket = { 0 };
	struct fixture f;

	start(&f, "a-value");
	struct scrub scrub = { .lease = &f.lease };
	ck_assert_msg(websocket_feed(&socket, &scrub, reader_of_text(bad_frames[_i].frames), &out),
		      "%s", bad_frames[_i].claim);
	websocket_free(&socket);
	scrub_free(&scrub);
	stop(&f);
}
END_TEST

START_TEST(made_up_envelopes_cannot_cut_a_value_in_two)
{
	static const char body[] = "\0\0\0\0\4abcdbfghijklmnop";
	AUTO_BUF struct buf out = { 0 };
	struct envelopes envelopes = { 0 };
	struct fixture f;

	start(&f, "abcdbfghijklmnop");
	struct scrub scrub = { .lease = &f.lease, .same_length = true };
	ck_assert_ptr_null(envelopes_feed(&envelopes, &scrub, reader_of(body, sizeof(body)), &out));
	ck_assert_uint_eq(out.len, sizeof(body));
	ck_assert_mem_eq(out.data, "\0\0\0\0\4" PLACEHOLDER "******", sizeof(body));
	stop(&f);
}
END_TEST

void unit_add_tests(TCase *tests)
{
	tcase_add_test(tests, no_value_survives_and_any_split_gives_the_same_output);
	tcase_add_test(tests, what_is_held_back_does_not_depend_on_the_value);
	tcase_add_test(tests, a_lease_follows_rotations_and_remembers_what_it_sent);
	tcase_add_test(tests, a_websocket_message_is_scrubbed_however_it_is_fragmented_and_split);
	tcase_add_loop_test(tests, frames_that_cannot_be_scrubbed_are_refused, 0,
			    COUNT(bad_frames));
	tcase_add_test(tests, made_up_envelopes_cannot_cut_a_value_in_two);
}
