#include "tests/unit/unit.h"

#include <errno.h>
#include <signal.h>
#include <sys/socket.h>

#include "common/ipc/trunk.h"
#include "proto/flow.pb-c.h"

#define STRANDS 6
#define TOTAL (1500 * 1000)
#define WRITE_MAX 100000

/* One end of a flow. What it writes depends on the position, so that its peer can check it. */
struct end {
	struct strand *strand;
	size_t written, read;
	bool reading, ended, wrong;
};

static struct daemon loop;
static struct trunk *netd, *tlsd;
static int netd_fd;

static void connect_trunks(void)
{
	int ends[2];

	ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
	netd_fd = ends[0];
	trunk_connect(netd, ends[0]);
	trunk_connect(tlsd, ends[1]);
}

static void set_up(void)
{
	signal(SIGPIPE, SIG_IGN);
	loop.base = must(event_base_new());
	netd = trunk_new(&loop, ROLE__TLSD);
	tlsd = trunk_new(&loop, ROLE__NETD);
	connect_trunks();
}

static void settle(void)
{
	for (int i = 0; i < 4; i++)
		event_base_loop(loop.base, EVLOOP_NONBLOCK);
}

static uint8_t byte_at(size_t position)
{
	return (uint32_t)(position * 2654435761U) >> 24;
}

static void read_some(void *arg)
{
	struct end *end = arg;
	AUTO_BUF struct buf space = { 0 };

	if (!end->reading)
		return;
	struct reader bytes = strand_read(end->strand, &space);

	for (size_t i = 0; i < bytes.len; i++)
		end->wrong |= bytes.data[i] != byte_at(end->read++);
	strand_consume(end->strand, bytes.len);
}

static ssize_t write_some(struct end *end, size_t len)
{
	static uint8_t bytes[WRITE_MAX];
	const struct iovec parts[] = { { bytes, len / 3 }, { bytes + len / 3, len - len / 3 } };

	for (size_t i = 0; i < len; i++)
		bytes[i] = byte_at(end->written + i);
	ssize_t taken = strand_write(end->strand, parts, len);

	end->written += MAX(taken, 0);
	return taken;
}

static void join(struct end *end, struct trunk *trunk, uint64_t id)
{
	*end = (struct end){ .strand = strand_new(trunk, id, read_some, end) };
}

/* Returns whether it has read all. */
static bool take_turn(struct end *end, uint64_t *seed)
{
	size_t len = 1 + unit_random(seed, unit_random(seed, 2) ? 300 : WRITE_MAX);

	if (end->written < TOTAL)
		ck_assert_int_ge(write_some(end, MIN(len, TOTAL - end->written)), 0);
	else if (!end->ended)
		end->ended = strand_end(end->strand);
	end->reading = unit_random(seed, 3);
	read_some(end);
	return end->reading && end->strand->ended;
}

START_TEST(strands_carry_every_byte_both_ways_whatever_the_readers_do)
{
	struct end ends[2 * STRANDS];
	uint64_t seed = _i;
	size_t done = 0;

	for (size_t i = 0; i < COUNT(ends); i++)
		join(&ends[i], i % 2 ? tlsd : netd, 1 + i / 2);
	for (size_t i = 0; i < COUNT(ends); i += 2)
		write_some(&ends[i], 1);
	settle();
	for (int round = 0; round < 10000 && done < COUNT(ends); round++) {
		done = 0;
		for (size_t i = 0; i < COUNT(ends); i++)
			done += take_turn(&ends[i], &seed);
		event_base_loop(loop.base, EVLOOP_NONBLOCK | EVLOOP_ONCE);
	}
	for (size_t i = 0; i < COUNT(ends); i++)
		ck_assert(ends[i].read == TOTAL && !ends[i].wrong && ends[i].strand->ended);
}
END_TEST

START_TEST(a_reader_that_stops_holds_up_only_its_own_strand)
{
	struct end stalled[2], other[2];

	join(&stalled[0], netd, 1);
	join(&stalled[1], tlsd, 1);
	join(&other[0], netd, 2);
	join(&other[1], tlsd, 2);
	other[1].reading = true;
	for (int i = 0; i < 20; i++) {
		write_some(&stalled[0], WRITE_MAX);
		write_some(&other[0], WRITE_MAX);
		settle();
	}
	ck_assert_uint_eq(stalled[0].written, STRAND_WINDOW_MIN);
	ck_assert_uint_gt(other[1].read, 2 * STRAND_WINDOW_MAX);
}
END_TEST

START_TEST(a_whole_flow_may_overtake_its_announcement)
{
	struct end near, far;

	join(&near, netd, 1);
	write_some(&near, 1000);
	ck_assert(strand_end(near.strand));
	strand_close(near.strand);
	settle();
	join(&far, tlsd, 1);
	far.reading = true;
	read_some(&far);
	ck_assert(far.read == 1000 && !far.wrong && far.strand->ended);
	ck_assert_int_eq(write_some(&far, 1), -EPIPE);
}
END_TEST

static int find_timer(UNUSED const struct event_base *base, const struct event *event, void *found)
{
	if (event_get_fd(event) < 0)
		*(const struct event **)found = event;
	return 0;
}

START_TEST(a_flow_that_is_never_announced_is_forgotten_at_the_second_sweep)
{
	struct end near, far;

	join(&near, netd, 1);
	write_some(&near, 1000);
	strand_end(near.strand);
	strand_close(near.strand);
	for (int sweep = 0; sweep < _i; sweep++) {
		struct event *timer = NULL;

		settle();
		event_base_foreach_event(loop.base, find_timer, &timer);
		event_active(must(timer), EV_TIMEOUT, 0);
	}
	settle();
	join(&far, tlsd, 1);
	ck_assert(strand_is_readable(far.strand) == (_i < 2));
}
END_TEST

START_TEST(a_lost_channel_fails_the_strands_that_used_it_and_ends_none)
{
	struct end used[2], unused[2];

	join(&used[0], netd, 1);
	join(&used[1], tlsd, 1);
	join(&unused[0], netd, 2);
	join(&unused[1], tlsd, 2);
	write_some(&used[0], 10);
	settle();
	shutdown(netd_fd, SHUT_RDWR);
	settle();
	for (int i = 0; i < 2; i++)
		ck_assert(used[i].strand->failed && !used[i].strand->ended);
	ck_assert_int_eq(write_some(&unused[0], 10), 0);
	connect_trunks();
	unused[1].reading = true;
	ck_assert_int_eq(write_some(&unused[0], 10), 10);
	settle();
	ck_assert_uint_eq(unused[1].read, 10);
}
END_TEST

static const struct {
	const char *name;
	size_t len;
	uint32_t credit, consumed;
	bool after_end;
} abuses[] = {
	{ "bytes without credit", STRAND_WINDOW_MIN, 0, 0, false },
	{ "more credit than a window", 0, STRAND_WINDOW_MAX, 0, false },
	{ "more consumed than was written", 0, 0, 1, false },
	{ "bytes after the end", 1, 0, 0, true },
};

START_TEST(a_peer_that_breaks_the_rules_loses_the_channel)
{
	static const uint8_t zeros[STRAND_WINDOW_MIN];
	struct ipc *raw = ipc_new(NULL, netd_fd, ROLE__TLSD, NULL, NULL, NULL);
	Piece piece = PIECE__INIT;
	struct end near, far;

	join(&near, netd, 1);
	join(&far, tlsd, 1);
	write_some(&near, 1);
	if (abuses[_i].after_end)
		strand_end(near.strand);
	settle();
	ck_assert(!far.strand->failed);
	piece.id = 1;
	piece.credit = abuses[_i].credit;
	piece.consumed = abuses[_i].consumed;
	ipc_send_payload(raw, &piece.base, reader_of(zeros, abuses[_i].len));
	ck_assert_int_eq(ipc_drain(raw, 0), 0);
	settle();
	ck_assert_msg(far.strand->failed, "%s", abuses[_i].name);
}
END_TEST

void unit_add_tests(TCase *tests)
{
	tcase_add_checked_fixture(tests, set_up, NULL);
	tcase_add_loop_test(tests, strands_carry_every_byte_both_ways_whatever_the_readers_do, 1,
			    4);
	tcase_add_test(tests, a_reader_that_stops_holds_up_only_its_own_strand);
	tcase_add_test(tests, a_whole_flow_may_overtake_its_announcement);
	tcase_add_loop_test(tests, a_flow_that_is_never_announced_is_forgotten_at_the_second_sweep,
			    1, 3);
	tcase_add_test(tests, a_lost_channel_fails_the_strands_that_used_it_and_ends_none);
	tcase_add_loop_test(tests, a_peer_that_breaks_the_rules_loses_the_channel, 0,
			    COUNT(abuses));
}
