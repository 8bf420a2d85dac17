/*
 * Substitution, scrubbing and the guard. Each takes a text whole and again in pieces, and must
 * give the same; no value may survive scrubbing, or be inserted for a host that is not pinned.
 *
 * An input is FILTER OPTION VALUE ~~ SIZES ~~ TEXT. The sizes of the pieces repeat, and in the text
 * the bytes from 0xf0 up stand for the value in each escape.
 */
#include "common/secret/guard.h"
#include "secretd/messages.h"
#include "secretd/substitute.h"
#include "tests/fuzz/fuzz.h"

#define FIRST_ECHO 0xf0
#define WEBSOCKET_FINAL 0x80
#define WEBSOCKET_CONTROL 0x08

/* One pass over the text. */
struct pass {
	unsigned option;
	struct lease lease;
	struct scrub scrub;
	struct buf out;
	bool failed;
	bool flushed; /* a piece ended with a gRPC message, which then cannot wait for the next */

	struct body_substitution body;
	struct guard guard;
	struct websocket websocket;
	struct envelopes envelopes;
	struct decoder *decoder;
};

static const struct hostname host = { sizeof(SAMPLE_HOST) - 1, SAMPLE_HOST };

static void scrub(struct pass *pass, struct reader piece, bool last)
{
	pass->scrub.same_length = pass->option % 2;
	scrub_feed(&pass->scrub, piece, last, &pass->out);
}

/* Leaves the payloads of the messages, since where fragments end does depend on the pieces. */
static void unframe(struct buf *frames)
{
	AUTO_BUF struct buf framed = *frames;

	*frames = (struct buf){ 0 };
	for (struct reader rest = buf_reader(&framed); rest.len;) {
		uint8_t first = reader_u8(&rest);
		size_t len = reader_u8(&rest);

		reader_take(&rest, len == 127 ? 4 : 0);
		len = len < 126 ? len : reader_uint(&rest, len == 126 ? 2 : 4);
		struct reader payload = reader_take(&rest, len);

		EXPECT(!reader_failed(payload));
		if (first & WEBSOCKET_CONTROL)
			continue;
		buf_add(frames, payload.data, payload.len);
		buf_add_text(frames, first & WEBSOCKET_FINAL ? "\n" : "");
	}
}

static void scrub_websocket(struct pass *pass, struct reader piece, bool last)
{
	pass->failed = websocket_feed(&pass->websocket, &pass->scrub, piece, &pass->out);
	if (last)
		unframe(&pass->out);
}

static void scrub_envelopes(struct pass *pass, struct reader piece, bool last)
{
	pass->scrub.same_length = true;
	pass->envelopes.coding = pass->option % (CODING_UNREADABLE + 1);
	pass->failed = envelopes_feed(&pass->envelopes, &pass->scrub, piece, &pass->out);
	pass->flushed |= !last && !pass->envelopes.prefix_read;
	scrub_feed(&pass->scrub, reader_of("", 0), last, &pass->out);
}

static void scrub_compressed(struct pass *pass, struct reader piece, bool last)
{
	uint8_t space[64];
	ssize_t got;

	if (!pass->decoder)
		pass->decoder = decoder_new(pass->option % 2 ? CODING_GZIP : CODING_DEFLATE);
	do {
		got = decoder_run(pass->decoder, &piece, space, sizeof(space));
		scrub_feed(&pass->scrub, reader_of(space, MAX(got, 0)), false, &pass->out);
	} while (got == sizeof(space) || (got >= 0 && piece.len));
	pass->failed = got < 0 || (last && !decoder_complete(pass->decoder));
	scrub_feed(&pass->scrub, reader_of("", 0), last, &pass->out);
}

static void substitute(struct pass *pass, struct reader piece, bool last)
{
	struct http_exchange exchange = { .route.name = host };
	struct substitution s = { &exchange, &pass->lease, .assurance.pinned = pass->option < 8 };
	size_t before = pass->out.len;

	pass->body.media = pass->option % MEDIA_ENVELOPES;
	size_t len = substitute_body(&s, &pass->body, piece, last, &pass->out);

	pass->failed = s.failure;
	EXPECT(pass->failed || len == pass->out.len - before);
	EXPECT(s.assurance.pinned || !pass->lease.spent);
	if (exchange.secrets.len)
		free(*(char **)exchange.secrets.data);
	buf_free(&exchange.secrets);
}

static void guard(struct pass *pass, struct reader piece, bool last)
{
	static const struct hostname stranger = { 11, "example.org" };
	struct violation found = { 0 };

	guard_body(&pass->guard, pass->lease.now.keyring->placeholders, &stranger, piece, last,
		   &found);
	pass->failed = found.secret;
}

static const struct filter {
	void (*feed)(struct pass *pass, struct reader piece, bool last);
	bool scrubs;
} filters[] = {
	{ scrub, true },	   { scrub_websocket, true },
	{ scrub_envelopes, true }, { scrub_compressed, true },
	{ substitute, false },	   { guard, false },
};

/* With no sizes, the text is one piece. The caller frees `out`. */
static struct pass run(const struct filter *filter, unsigned option, struct keyring *keyring,
		       struct reader text, struct reader sizes)
{
	static const struct request_decision decision;
	struct pass pass = { .option = option, .scrub.lease = &pass.lease };

	lease_init(&pass.lease, &keyring, &host, &decision);
	for (size_t i = 0; sizes.len && text.len && !pass.failed; i++) {
		size_t len = MIN((uint8_t)(sizes.data[i % sizes.len] - '1') + 1U, text.len);
		AUTO(free) uint8_t *piece = xmalloc(len);

		reader_copy(&text, piece, len);
		filter->feed(&pass, reader_of(piece, len), false);
	}
	if (!pass.failed)
		filter->feed(&pass, text, true);
	buf_free(&pass.body.held);
	guard_free(&pass.guard);
	websocket_free(&pass.websocket);
	envelopes_free(&pass.envelopes);
	decoder_free(pass.decoder);
	scrub_free(&pass.scrub);
	lease_free(&pass.lease);
	return pass;
}

static struct keyring *keyring_with(struct reader value)
{
	static struct policy *policy;
	AUTO_BUF struct buf vault = { 0 };
	struct keyring *keyring = keyring_new();

	EXPECT(policy || policy_compile(sample_policy(0), reader_of("", 0), &policy) == 0);
	sample_vault(value, &vault);
	EXPECT(keyring_add_vault(keyring, buf_reader(&vault)) == 0);
	keyring_seal(keyring, policy_settings(policy), NULL);
	return keyring;
}

static bool holds_value(const struct buf *text, const struct buf *value)
{
	bool found = false;

	for (enum escape escape = 0; escape < ESCAPES; escape++) {
		AUTO_BUF struct buf form = { 0 };

		escape_add(escape, buf_reader(value), &form);
		found |= fuzz_holds(buf_reader(text), buf_reader(&form));
	}
	return found;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_BUF struct buf value = { 0 }, text = { 0 };
	struct reader input = reader_of(data, size);
	const struct filter *filter = &FUZZ_PICK(&input, filters);
	unsigned option = fuzz_pick(&input, 10);
	struct reader given = fuzz_part(&input), sizes = fuzz_part(&input);

	/* No vault holds the first three, and what stands in for a value could spell the rest. */
	for (size_t i = 0; i < given.len; i++)
		if (!strchr("\r\n*" SAMPLE_PLACEHOLDER, given.data[i]))
			buf_add(&value, &given.data[i], 1);
	if (!value.len || !input.len)
		return 0;
	for (size_t i = 0; i < input.len; i++)
		if (input.data[i] >= FIRST_ECHO && input.data[i] < FIRST_ECHO + ESCAPES)
			escape_add(input.data[i] - FIRST_ECHO, buf_reader(&value), &text);
		else
			buf_add(&text, &input.data[i], 1);

	struct keyring *keyring = keyring_with(buf_reader(&value));
	struct pass whole = run(filter, option, keyring, buf_reader(&text), reader_of("", 0));
	struct pass split = run(filter, option, keyring, buf_reader(&text), sizes);

	EXPECT(whole.failed == split.failed);
	EXPECT(whole.failed || split.flushed || fuzz_same(&whole.out, &split.out));
	EXPECT(!filter->scrubs || whole.failed || !holds_value(&whole.out, &value));
	EXPECT(filter->feed != guard || whole.failed ||
	       !fuzz_holds(buf_reader(&text), reader_of_text(SAMPLE_PLACEHOLDER)));
	buf_free(&whole.out);
	buf_free(&split.out);
	keyring_release(keyring);
	return 0;
}
