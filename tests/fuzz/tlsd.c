/*
 * tlsd: first bytes, ClientHello, HTTP/1 and HTTP/2 toward the guest and toward origins, and the
 * link to secretd. Beside the steps of stage.h:
 *
 *	g ADDRESS PORT BYTES	a flow of the guest's, and its first bytes
 *	n SIZE BYTES		sniff these whole and in pieces, which must come to the same
 *	R PEM			look for a root among these
 *	r STATUS END BYTES	secretd's reply to the last request
 */
#include <time.h>

#include "common/http/link_head.h"
#include "common/http/roots.h"
#include "common/sealed.h"
#include "policyctl/authority.h"
#include "secretd/issuer.h"
#include "tests/fuzz/strands.h"
#include "tlsd/leaves.h"
#include "tlsd/sniff.h"

static struct issuer issuer;
static uint64_t last_stream;

static enum sniffed sniff_by(struct reader bytes, size_t size, struct hostname *sni)
{
	struct sniffer sniffer = { 0 };
	enum sniffed sniffed = SNIFFED_NOTHING_YET;

	for (size_t len = 0; !sniffed && len < bytes.len;) {
		len = MIN(len + size, bytes.len);
		AUTO(free) uint8_t *exact = memcpy(xmalloc(len), bytes.data, len);

		sniffed = sniff(&sniffer, reader_of(exact, len), false, sni);
	}
	sniffer_free(&sniffer);
	return sniffed;
}

static void compare_sniffs(struct reader rest)
{
	struct hostname whole = { 0 }, split = { 0 };
	size_t size = 1 + fuzz_pick(&rest, 64);
	enum sniffed sniffed = sniff_by(rest, rest.len, &whole);

	EXPECT(sniffed == sniff_by(rest, size, &split));
	EXPECT(sniffed != SNIFFED_TLS || hostname_equal(&whole, &split));
}

static void search_roots(struct reader pem)
{
	struct roots roots = { .pem = pem };
	X509_STORE *store = must(X509_STORE_new());
	X509_NAME *nobody = must(X509_NAME_new());

	roots_offer(&roots, nobody, store);
	roots_free(&roots);
	X509_NAME_free(nobody);
	X509_STORE_free(store);
}

static void send_reply(struct reader rest)
{
	static const unsigned statuses[] = { 200, 0, 100, 101, 204 };
	HttpFrame frame = HTTP_FRAME__INIT;
	HttpHead head = HTTP_HEAD__INIT;

	head.status = FUZZ_PICK(&rest, statuses);
	head.length = HTTP_LENGTH_UNKNOWN;
	head.websocket = head.status == 101;
	frame.stream = last_stream;
	frame.head = head.status ? &head : NULL;
	frame.end = fuzz_pick(&rest, 2);
	ipc_send_payload(stage_channel(ROLE__SECRETD), &frame.base, rest);
}

static void step(uint8_t letter, struct reader rest)
{
	if (letter == 'g') {
		if (!stage_channel(ROLE__NETD))
			stage_link(ROLE__NETD);
		strands_add(stage_guest_stream(&rest, ""), ROLE__NETD);
		stage_settle();
		stage_write(rest);
	} else if (letter == 'n') {
		compare_sniffs(rest);
	} else if (letter == 'R') {
		search_roots(rest);
	} else if (letter == 'r') {
		send_reply(rest);
	}
}

static void treat(struct ipc *channel, const Identify *identify)
{
	Identified answer = IDENTIFIED__INIT;

	answer.id = identify->id;
	answer.pinned = true;
	answer.treatment = stage_mood <= IDENTIFIED__TREATMENT__DNS ? stage_mood : 0;
	stage_send(channel, &answer.base, answer.treatment ? "s" : "");
}

static void sign(struct ipc *channel, const SignLeaf *request)
{
	struct leaf_order order = {
		.public_key = reader_of(request->public_key.data, request->public_key.len),
		.now = time(NULL),
		.lifetime = 3600,
	};
	struct leaf_chain chain;
	Leaf leaf = LEAF__INIT;

	EXPECT(!issuer_sign(&issuer, &order, &chain));
	leaf.ticket = request->ticket;
	leaf.chain = chain.certs;
	leaf.n_chain = stage_mood < 4 ? chain.count : 0;
	leaf.not_after = chain.not_after;
	ipc_send(channel, &leaf.base);
	leaf_chain_free(&chain);
}

static void hear(struct ipc_message *message)
{
	if (HEARD(message, identify__descriptor))
		treat(message->channel, message->body);
	else if (HEARD(message, sign_leaf__descriptor))
		sign(message->channel, message->body);
	else if (HEARD(message, dial__descriptor))
		stage_grant(message->channel, ((const Dial *)message->body)->ticket, PROTOCOL__TCP);
	else if (HEARD(message, need_link__descriptor))
		stage_link(ROLE__SECRETD);
	else if (HEARD(message, piece__descriptor))
		strands_hear(message);
	else if (HEARD(message, http_frame__descriptor))
		last_stream = ((const HttpFrame *)message->body)->stream;
}

static void start(void)
{
	struct authority ca = authority_create("fuzzed");
	struct reader key;

	EXPECT(sealed_map(ca.key_fd, LOCKED_TEXT_MAX, &key) == 0);
	EXPECT(!issuer_set_key(&issuer, key) && !issuer_set_certs(&issuer, buf_reader(&ca.cert)));
	buf_free(&ca.cert);
}

static void begin(void)
{
	stage_configure("");
}

const struct play play = {
	.start = start, .begin = begin, .end = strands_clear, .step = step, .hear = hear
};
