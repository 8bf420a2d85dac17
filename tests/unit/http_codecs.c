/*
 * A client codec against a server codec over a socket pair, with parties that send at random
 * paces, pause at random and sometimes give up.
 */
#include <stdlib.h>
#include <sys/socket.h>

#include "common/http/codec.h"
#include "tests/unit/unit.h"

#define CALLS 120
#define BODY_MAX (3 << 20)
#define PIECE_MAX 70000
#define PATTERN_PERIOD 251
/* The widest window, a queue and a piece in each codec, and the kernel's buffers. */
#define IN_FLIGHT_MAX (8700 * 1024)

/* One side of a call. It sends `total` bytes of the pattern. */
struct party {
	struct http_stream stream;
	struct party *other;
	size_t total, sent, received;
	bool chunked, got_head, got_end, closed;
};

struct call {
	struct party guest, origin;
	size_t cancel_at; /* the guest gives up when it has received this much */
};

static struct call calls[CALLS];
static uint8_t pattern[PIECE_MAX + PATTERN_PERIOD];
static struct http_field trailer;
static struct event_base *base;
static struct wire_set *wires;
static struct http_client client;
static uint64_t seed;
static bool http2;

static struct party *party_of(struct http_stream *stream)
{
	return CONTAINER_OF(stream, struct party, stream);
}

static void on_head(struct http_stream *stream, const struct http_head *head)
{
	struct party *party = party_of(stream);

	party->got_head = true;
	ck_assert_int_eq(head->length, party->other->chunked ? -1 : (int64_t)party->other->total);
}

static void on_body(struct http_stream *stream, struct reader piece)
{
	struct party *party = party_of(stream);

	while (piece.len) {
		struct reader part = reader_take(&piece, MIN(piece.len, PIECE_MAX));

		if (memcmp(part.data, pattern + party->received % PATTERN_PERIOD, part.len) != 0)
			ck_abort_msg("the body differs");
		party->received += part.len;
	}
}

static void on_end(struct http_stream *stream, const struct http_head *trailers)
{
	struct party *party = party_of(stream);

	party->got_end = true;
	ck_assert_uint_eq(party->received, party->other->total);
	ck_assert(party->other->chunked == (trailers && http_head_find(trailers, "grpc-status")));
}

static void on_pause(UNUSED struct http_stream *stream)
{
}

static void on_closed(struct http_stream *stream, UNUSED const struct http_failure *failure)
{
	party_of(stream)->closed = true;
}

static const struct http_stream_ops ops = { on_head, on_body, on_end, on_pause, on_closed };

static void send_head(struct party *party, struct http_head head)
{
	head.length = party->chunked ? HTTP_LENGTH_UNKNOWN : (int64_t)party->total;
	head.bodiless = head.length == 0;
	http_send_head(&party->stream, &head);
}

static void on_request(UNUSED struct http_server *server, struct http_stream *stream,
		       const struct http_head *head)
{
	int64_t index = http_length_parse(reader_of(head->target.data + 1, head->target.len - 1));

	http_join(stream, &calls[index].origin.stream);
}

static void on_changed(UNUSED struct http_client *changed)
{
}

static void connect_codecs(void)
{
	static struct http_server server = { .request = on_request };
	int pair[2];

	ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair), 0);
	(http2 ? h2_serve : h1_serve)(wire_new(wires, pair[0], 0, NULL, NULL), &server);
	client = (struct http_client){ .changed = on_changed };
	(http2 ? h2_connect : h1_connect)(wire_new(wires, pair[1], 0, NULL, NULL), &client);
}

static void plan(struct party *party, struct party *other)
{
	party->stream.ops = &ops;
	party->other = other;
	party->total = unit_random(&seed, BODY_MAX >> unit_random(&seed, 22));
	party->chunked = unit_random(&seed, 2);
}

static void start(struct call *call)
{
	AUTO(free) char *target = xasprintf("/%td", call - calls);

	plan(&call->guest, &call->origin);
	plan(&call->origin, &call->guest);
	call->cancel_at = unit_random(&seed, 8) ? SIZE_MAX : call->origin.total / 2;
	http_join(&call->guest.stream, client.open(client.codec));
	send_head(&call->guest, (struct http_head){ .method = HTTP_TEXT("POST"),
						    .authority = HTTP_TEXT("a"),
						    .target = reader_of_text(target) });
}

static void act(struct party *party)
{
	size_t len = unit_random(&seed, PIECE_MAX >> unit_random(&seed, 4));

	http_pause(&party->stream, unit_random(&seed, 3) == 0);
	if (party->stream.sent != HTTP_PHASE_BODY || party->stream.paused || !party->stream.peer)
		return;
	len = MIN(len, party->total - party->sent);
	http_send_body(&party->stream, reader_of(pattern + party->sent % PATTERN_PERIOD, len));
	party->sent += len;
	if (party->sent == party->total)
		http_send_end(&party->stream,
			      party->chunked
				      ? &(struct http_head){ .fields = &trailer, .n_fields = 1 }
				      : NULL);
}

/* Returns whether the call goes on. */
static bool step(struct call *call)
{
	if (call->origin.got_head && call->origin.stream.sent == HTTP_PHASE_HEAD)
		send_head(&call->origin, (struct http_head){ .status = 200 });
	act(&call->guest);
	act(&call->origin);
	if (call->guest.received >= call->cancel_at)
		http_close(&call->guest.stream, HTTP_FAILURE(0, "cancelled", "by the test"));
	if (call->origin.got_end && call->origin.stream.sent == HTTP_PHASE_ENDED)
		http_close(&call->origin.stream, NULL);
	return call->guest.stream.peer || call->origin.stream.peer;
}

static void set_up(int variant)
{
	for (size_t i = 0; i < sizeof(pattern); i++)
		pattern[i] = i % PATTERN_PERIOD;
	trailer = (struct http_field){ HTTP_TEXT("grpc-status"), HTTP_TEXT("0") };
	http2 = variant % 2;
	seed = variant;
	base = event_base_new();
	turn_init(base);
	wires = wire_set_new(base, NULL);
	connect_codecs();
}

START_TEST(bodies_and_trailers_arrive_whole_at_any_pace)
{
	set_up(_i);
	for (size_t started = 0, open = 1; open || started < CALLS;) {
		if (client.gone && !open)
			connect_codecs();
		if (started < CALLS && client.has_room)
			start(&calls[started++]);
		open = 0;
		for (size_t i = 0; i < started; i++)
			open += step(&calls[i]);
		event_base_loop(base, EVLOOP_ONCE | EVLOOP_NONBLOCK);
	}
	for (size_t i = 0; i < CALLS; i++)
		ck_assert(calls[i].cancel_at != SIZE_MAX ||
			  (calls[i].guest.got_end && calls[i].origin.got_end));
}

START_TEST(a_receiver_that_stops_stops_the_sender)
{
	struct party *guest = &calls[0].guest, *origin = &calls[0].origin;

	set_up(_i);
	start(&calls[0]);
	while (!origin->got_head)
		event_base_loop(base, EVLOOP_ONCE | EVLOOP_NONBLOCK);
	origin->total = 1 << 30;
	send_head(origin, (struct http_head){ .status = 200 });
	for (int turn = 0; turn < 2000; turn++) {
		http_pause(&guest->stream, guest->received > BODY_MAX);
		act(origin);
		event_base_loop(base, EVLOOP_ONCE | EVLOOP_NONBLOCK);
	}
	ck_assert_uint_gt(origin->sent, BODY_MAX);
	ck_assert_uint_lt(origin->sent, BODY_MAX + IN_FLIGHT_MAX);
}

void unit_add_tests(TCase *tests)
{
	tcase_add_loop_test(tests, bodies_and_trailers_arrive_whole_at_any_pace, 0, 10);
	tcase_add_loop_test(tests, a_receiver_that_stops_stops_the_sender, 0, 2);
}
