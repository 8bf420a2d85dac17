/*
 * secretd: the link from tlsd, insertion, origins' replies with their codings and ranges, and
 * leaves. No reply to a request for the secret's host may bring its value to tlsd. Beside the
 * steps of stage.h:
 *
 *	r OPTIONS LENGTH METHOD " " TARGET " " [NAME ":" VALUE "\n"]...		a request
 *	y END BYTES		a piece of its body
 *	v			a new generation, with the same value
 *	l NAME			an order for a leaf
 */
#include "common/http/link.h"
#include "common/http/link_head.h"
#include "policyctl/authority.h"
#include "proto/leaf.pb-c.h"
#include "tests/fuzz/stage.h"

#define FIELDS_MAX 16

enum {
	OPTION_BODY = 1,
	OPTION_H2C = 2,
	OPTION_WEBSOCKET = 4,
	OPTION_TLS = 8,
};

static struct authority ca;
static uint64_t stream;
static struct buf reply;   /* the body so far */
static unsigned unapplied; /* of our own Configures; any other may have dropped the secret */
static bool watched;

static void configure(void)
{
	stage_send(stage_channel(ROLE__MONITOR), &((AddVault)ADD_VAULT__INIT).base, "v");
	unapplied++;
	watched &= stage_mood % SAMPLE_POLICIES != SAMPLE_WITHOUT_SECRET;
	stage_configure(buf_text(&ca.cert));
}

static void send_request(struct reader rest)
{
	struct http_field fields[FIELDS_MAX];
	struct http_head head = { .authority = HTTP_TEXT(SAMPLE_HOST), .fields = fields };
	struct http_route route = { .name = { head.authority.len, SAMPLE_HOST }, .pinned = true };
	HttpFrame frame = HTTP_FRAME__INIT;
	unsigned options = fuzz_pick(&rest, 16);

	/* A guest that writes the value itself may be told it again, in an error for one. */
	watched &= !fuzz_holds(rest, HTTP_TEXT(SAMPLE_VALUE));
	route.tls = route.sni = options & OPTION_TLS;
	route.h2c = options & OPTION_H2C;
	route.to = (struct endpoint){ fuzz_addr(&(struct reader){ 0 }), route.tls ? 443 : 80 };
	head.websocket = options & OPTION_WEBSOCKET;
	head.bodiless = !(options & (OPTION_BODY | OPTION_WEBSOCKET));
	frame.end = head.bodiless;
	head.length = (int64_t)fuzz_pick(&rest, 64) - 1;
	head.length = head.length > 60 ? head.length << 20 : head.length;
	head.method = fuzz_word(&rest);
	head.target = fuzz_word(&rest);
	for (; rest.len && head.n_fields < FIELDS_MAX; head.n_fields++) {
		fields[head.n_fields].name = fuzz_until(&rest, ":");
		fields[head.n_fields].value = fuzz_until(&rest, "\n");
	}
	HttpRoute packed = link_route_pack(&route);

	frame.stream = stream = stage_serial();
	frame.route = &packed;
	frame.head = link_head_pack(&head);
	ipc_send(stage_channel(ROLE__TLSD), &frame.base);
	free(frame.head);
	buf_free(&reply);
}

static void send_body(struct reader rest)
{
	HttpFrame frame = HTTP_FRAME__INIT;

	frame.stream = stream;
	frame.end = fuzz_pick(&rest, 2);
	ipc_send_payload(stage_channel(ROLE__TLSD), &frame.base, rest);
}

static void order_leaf(struct reader rest)
{
	/* P-256's generator. */
	static uint8_t point[] = "\x04\x6b\x17\xd1\xf2\xe1\x2c\x42\x47\xf8\xbc\xe6\xe5\x63\xa4\x40"
				 "\xf2\x77\x03\x7d\x81\x2d"
				 "\xeb\x33\xa0\xf4\xa1\x39\x45\xd8\x98\xc2\x96\x4f\xe3\x42\xe2\xfe"
				 "\x1a\x7f\x9b\x8e\xe7\xeb"
				 "\x4a\x7c\x0f\x9e\x16\x2b\xce\x33\x57\x6b\x31\x5e\xce\xcb\xb6\x40"
				 "\x68\x37\xbf\x51\xf5";
	AUTO_BUF struct buf name = { 0 };
	SignLeaf order = SIGN_LEAF__INIT;

	buf_add(&name, rest.data, rest.len);
	order.name = (char *)buf_text(&name);
	order.address = sample_interface()->gateway6;
	order.public_key = (ProtobufCBinaryData){ sizeof(point) - 1, point };
	ipc_send(stage_channel(ROLE__POLICYD), &order.base);
}

static void step(uint8_t letter, struct reader rest)
{
	if (letter == 'r')
		send_request(rest);
	else if (letter == 'y')
		send_body(rest);
	else if (letter == 'v')
		configure();
	else if (letter == 'l')
		order_leaf(rest);
}

static void check_frame(const HttpFrame *frame, struct reader payload)
{
	AUTO_BUF struct buf packed = { 0 };

	if (!watched || frame->stream != stream)
		return;
	fuzz_pack(&frame->base, &packed);
	buf_add(&reply, payload.data, payload.len);
	EXPECT(!fuzz_holds(buf_reader(&packed), HTTP_TEXT(SAMPLE_VALUE)));
	EXPECT(!fuzz_holds(buf_reader(&reply), HTTP_TEXT(SAMPLE_VALUE)));
}

static void hear(struct ipc_message *message)
{
	if (HEARD(message, dial__descriptor))
		stage_grant(message->channel, ((const Dial *)message->body)->ticket, PROTOCOL__TCP);
	else if (HEARD(message, http_frame__descriptor))
		check_frame(message->body, message->payload);
	else if (HEARD(message, applied__descriptor) && unapplied)
		unapplied--;
	else if (HEARD(message, applied__descriptor))
		watched = false;
}

static void begin(void)
{
	if (!ca.cert.len) {
		ca = authority_create("fuzzed");
		ipc_send_fds(stage_channel(ROLE__MONITOR), &((CaKey)CA_KEY__INIT).base, &ca.key_fd,
			     1);
	}
	watched = true;
	configure();
	stage_link(ROLE__TLSD);
}

const struct play play = { .begin = begin, .step = step, .hear = hear };
