/* The protobuf codec: its two ends on a socket pair, and secretd's end against bad frames. */
#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "common/buf.h"
#include "common/http/link.h"
#include "common/http/link_head.h"
#include "common/ipc/ipc.h"
#include "tests/unit/unit.h"

#define STREAMS 2

struct party {
	struct http_stream stream;
	struct http_route route;
	struct buf log;
	size_t received;
};

static struct event_base *base;
static struct party guests[STREAMS], origins[STREAMS];
static size_t n_accepted;
static struct http_link *client, *server;
static int client_fd;

static struct http_field field = { HTTP_TEXT("X-Name"), HTTP_TEXT("value") };
static const struct http_head trailers = { .fields = &field, .n_fields = 1 };
static const struct http_head reply = { .status = 200, .length = HTTP_LENGTH_UNKNOWN };
static const struct http_head request = {
	.method = HTTP_TEXT("PUT"),
	.authority = HTTP_TEXT("example.com"),
	.target = HTTP_TEXT("/"),
	.fields = &field,
	.n_fields = 1,
	.length = HTTP_LENGTH_UNKNOWN,
};
static const struct http_route route = { .to.port = 443, .name = { 11, "example.com" } };

static struct party *party_of(struct http_stream *stream)
{
	return CONTAINER_OF(stream, struct party, stream);
}

static void on_head(struct http_stream *stream, const struct http_head *head)
{
	buf_printf(&party_of(stream)->log, "head(%u,%zu) ", head->status, head->n_fields);
}

static void on_body(struct http_stream *stream, struct reader piece)
{
	party_of(stream)->received += piece.len;
}

static void on_end(struct http_stream *stream, const struct http_head *fields)
{
	buf_printf(&party_of(stream)->log, "end(%zu,%zu) ", party_of(stream)->received,
		   fields ? fields->n_fields : 0);
}

static void on_pause(UNUSED struct http_stream *stream)
{
}

static void on_closed(struct http_stream *stream, const struct http_failure *failure)
{
	buf_printf(&party_of(stream)->log, "closed(%s)", failure ? failure->code : "");
}

static const struct http_stream_ops ops = { on_head, on_body, on_end, on_pause, on_closed };

static void on_accept(UNUSED void *arg, const struct http_route *given, struct http_stream *stream)
{
	ck_assert(n_accepted < STREAMS);
	origins[n_accepted].route = *given;
	origins[n_accepted].stream.ops = &ops;
	http_join(stream, &origins[n_accepted++].stream);
}

static void on_lost(void *link, UNUSED const char *why)
{
	http_link_free(MOVE(*(struct http_link **)link));
}

static void settle(void)
{
	for (int turn = 0; turn < 200; turn++)
		event_base_loop(base, EVLOOP_NONBLOCK);
}

static void serve(void)
{
	int pair[2];

	base = event_base_new();
	turn_init(base);
	ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair), 0);
	server = http_link_serve(base, pair[0], on_accept, on_lost, &server);
	client_fd = pair[1];
}

static void open_streams(void)
{
	serve();
	client = http_link_connect(base, client_fd, on_lost, &client);
	for (struct party *guest = guests; guest < guests + STREAMS; guest++) {
		guest->stream.ops = &ops;
		http_link_open(client, guest->route.flow ? &guest->route : &route, &guest->stream);
		http_send_head(&guest->stream, &request);
	}
	settle();
}

/* Sends for as long as it may, up to `most`. */
static size_t pour(struct party *party, size_t most)
{
	static const uint8_t piece[20000];
	size_t sent = 0;

	for (; sent < most && !party->stream.paused; sent += sizeof(piece)) {
		http_send_body(&party->stream, reader_of(piece, sizeof(piece)));
		settle();
	}
	return sent;
}

START_TEST(a_request_and_its_reply_cross_whole_and_in_order)
{
	open_streams();
	http_send_body(&guests[1].stream, HTTP_TEXT("abc"));
	http_send_end(&guests[1].stream, &trailers);
	http_send_head(&origins[1].stream, &(struct http_head){ .status = 103 });
	http_send_head(&origins[1].stream, &reply);
	http_send_end(&origins[1].stream, NULL);
	settle();
	http_close(&origins[1].stream, NULL);
	http_close(&guests[0].stream, HTTP_FAILURE(403, "blocked", "why"));
	settle();
	ck_assert_str_eq(buf_text(&origins[1].log), "head(0,1) end(3,1) ");
	ck_assert_str_eq(buf_text(&guests[1].log), "head(103,0) head(200,0) end(0,0) closed()");
	ck_assert_str_eq(buf_text(&origins[0].log), "head(0,1) closed(blocked)");
}
END_TEST

START_TEST(each_stream_arrives_with_its_own_route_however_like_the_last)
{
	const struct http_route first = {
		.to.port = 443, .tls = true, .name = route.name, .flow = 1
	};
	struct http_route *next = &guests[1].route;

	guests[0].route = *next = first;
	next->flow = 2;
	next->to.port += _i == 1;
	next->to.addr.bytes[15] += _i == 2;
	next->tls ^= _i == 3;
	next->sni ^= _i == 4;
	next->h2c ^= _i == 5;
	next->pinned ^= _i == 6;
	next->name.text[0] += _i == 7;
	open_streams();
	for (size_t i = 0; i < STREAMS; i++) {
		HttpRoute sent = link_route_pack(&guests[i].route);
		HttpRoute got = link_route_pack(&origins[i].route);
		uint8_t packed[2][128] = { 0 };

		http_route__pack(&sent, packed[0]);
		http_route__pack(&got, packed[1]);
		ck_assert_mem_eq(packed[0], packed[1], sizeof(packed[0]));
	}
}
END_TEST

START_TEST(a_slow_reader_stops_its_own_stream_only_and_loses_nothing)
{
	const size_t plenty = 100 * 20000;

	open_streams();
	http_pause(&guests[0].stream, true);
	http_send_head(&origins[0].stream, &reply);
	http_send_head(&origins[1].stream, &reply);
	size_t sent = pour(&origins[0], plenty);
	ck_assert(guests[0].received <= HTTP_LINK_WINDOW && guests[0].received < sent);
	ck_assert_uint_eq(pour(&origins[1], plenty), plenty);

	http_send_end(&origins[0].stream, NULL);
	http_close(&origins[0].stream, NULL);
	settle();
	http_pause(&guests[0].stream, false);
	settle();
	AUTO(free) char *wanted = xasprintf("head(200,0) end(%zu,0) closed()", sent);
	ck_assert_str_eq(buf_text(&guests[0].log), wanted);
}
END_TEST

START_TEST(a_lost_peer_fails_every_stream)
{
	open_streams();
	http_link_free(server);
	settle();
	ck_assert_ptr_null(client);
	for (size_t i = 0; i < STREAMS; i++)
		ck_assert_str_eq(buf_text(&guests[i].log), "closed(secretd_gone)");
}
END_TEST

enum flaw {
	FLAW_NONE,
	FLAW_NO_HEAD,
	FLAW_NO_ROUTE_TO_REPEAT,
	FLAW_NUMBER_IN_USE,
	FLAW_SHORT_ADDRESS,
	FLAW_BAD_NAME,
	FLAW_SNI_WITHOUT_TLS,
	FLAW_NEWLINE_IN_TARGET,
	FLAW_NEWLINE_IN_FIELD,
	FLAW_FIELD_CUT_SHORT,
	FLAW_FRAMING_FIELD,
	FLAW_REPLY_AS_REQUEST,
	FLAW_UNEARNED_CREDIT,
	FLAW_PAST_THE_WINDOW,
	FLAWS
};

#define BYTES(literal) ((ProtobufCBinaryData){ sizeof(literal) - 1, (uint8_t *)(literal) })

static void spoil(enum flaw flaw, HttpFrame *frame)
{
	HttpHead *head = frame->head;

	if (flaw == FLAW_NEWLINE_IN_TARGET)
		head->target = BYTES("/\r\nHost:b");
	if (flaw == FLAW_NEWLINE_IN_FIELD)
		head->fields = BYTES("\0\1x\0\3\r\ny");
	if (flaw == FLAW_FIELD_CUT_SHORT)
		head->fields.len--;
	if (flaw == FLAW_FRAMING_FIELD)
		head->fields = BYTES("\0\21transfer-encoding\0\7chunked");
	head->status = flaw == FLAW_REPLY_AS_REQUEST ? 200 : 0;
	frame->route->address.len -= flaw == FLAW_SHORT_ADDRESS;
	frame->route->name = flaw == FLAW_BAD_NAME ? "a b" : frame->route->name;
	frame->route->sni = flaw == FLAW_SNI_WITHOUT_TLS;
	frame->credit = flaw == FLAW_UNEARNED_CREDIT;
	frame->head = flaw == FLAW_NO_HEAD ? NULL : head;
	frame->next_flow = flaw == FLAW_NO_ROUTE_TO_REPEAT;
	frame->route = frame->next_flow ? NULL : frame->route;
}

START_TEST(a_flawed_frame_ends_the_link)
{
	static const struct ipc_route no_routes[] = { { 0 } };
	static const uint8_t half_window[HTTP_LINK_WINDOW / 2];
	AUTO(free) HttpHead *head = link_head_pack(&request);
	HttpRoute where = link_route_pack(&route);
	HttpFrame frame = HTTP_FRAME__INIT, more = HTTP_FRAME__INIT;

	serve();
	AUTO(ipc_free)
	struct ipc *ipc = ipc_new(NULL, client_fd, ROLE__SECRETD, no_routes, NULL, NULL);
	frame.route = &where;
	frame.head = head;
	spoil(_i, &frame);
	for (int times = _i == FLAW_NUMBER_IN_USE ? 2 : 1; times; times--)
		ipc_send(ipc, &frame.base);
	for (int times = _i == FLAW_PAST_THE_WINDOW ? 2 : 1; times; times--) {
		ipc_drain(ipc, 0);
		settle();
		http_pause(&origins[0].stream, true);
		ipc_send_payload(ipc, &more.base, reader_of(half_window, sizeof(half_window)));
	}
	while (ipc_drain(ipc, 0) == -ETIMEDOUT)
		settle();
	settle();
	ck_assert_msg(!server == (_i != FLAW_NONE), "flaw %d", _i);
}
END_TEST

void unit_add_tests(TCase *tests)
{
	tcase_add_test(tests, a_request_and_its_reply_cross_whole_and_in_order);
	tcase_add_loop_test(tests, each_stream_arrives_with_its_own_route_however_like_the_last, 0,
			    8);
	tcase_add_test(tests, a_slow_reader_stops_its_own_stream_only_and_loses_nothing);
	tcase_add_test(tests, a_lost_peer_fails_every_stream);
	tcase_add_loop_test(tests, a_flawed_frame_ends_the_link, 0, FLAWS);
}
