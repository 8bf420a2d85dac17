#include "tests/unit/unit.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/buf.h"
#include "common/ipc/ipc.h"
#include "common/sealed.h"
#include "proto/flow.pb-c.h"

struct seen {
	uint64_t count;
	bool free_channel;
};

/* Message n carries n bytes of payload and n % 3 descriptors, each of a file of n bytes. */
static int on_revoke(struct ipc_message *message)
{
	const Revoke *revoke = message->body;
	struct seen *seen = message->arg;
	struct stat file;

	ck_assert_uint_eq(revoke->id, seen->count++);
	for (size_t i = 0; i < IPC_MAX_FDS; i++) {
		ck_assert_int_eq(message->fds[i] >= 0, i < revoke->id % 3);
		if (message->fds[i] >= 0) {
			ck_assert_int_eq(fstat(message->fds[i], &file), 0);
			ck_assert_int_eq(file.st_size, revoke->id);
		}
	}
	if (revoke->id % 3 == 0)
		ck_assert_uint_eq(message->payload.len, revoke->id);
	if (seen->free_channel)
		ipc_free(message->channel);
	return 0;
}

static const struct ipc_route routes[] = {
	{ &revoke__descriptor, FROM_POLICYD, on_revoke },
	{ &release__descriptor, FROM_NETD, on_revoke },
	{ 0 },
};

static struct seen seen;
static struct ipc *sender, *receiver;

static void connect_pair(void)
{
	int ends[2];

	ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
	sender = ipc_new(NULL, ends[0], ROLE__NETD, routes, NULL, NULL);
	receiver = ipc_new(NULL, ends[1], ROLE__POLICYD, routes, NULL, &seen);
}

static void send_numbered(uint64_t number)
{
	static const uint8_t zeros[4096];
	Revoke revoke = REVOKE__INIT;

	revoke.id = number;
	if (number % 3 == 0) {
		ipc_send_payload(sender, &revoke.base, reader_of(zeros, number));
		return;
	}
	AUTO_FD int file = sealed_create("test", reader_of(zeros, number));
	ipc_send_fds(sender, &revoke.base, (int[]){ file, file }, number % 3);
}

START_TEST(descriptors_stay_with_their_messages_however_writes_are_batched)
{
	uint64_t state = _i;

	connect_pair();
	for (uint64_t sent = 0; seen.count < 3000;) {
		for (uint32_t n = unit_random(&state, 200); n-- && sent < 3000;)
			send_numbered(sent++);
		while (seen.count < sent) {
			ipc_drain(sender, 0);
			ck_assert_int_ne(ipc_wait(receiver, 0), -EPIPE);
		}
	}
	ck_assert_uint_eq(ipc_backlog(sender), 0);
}
END_TEST

START_TEST(a_role_cannot_send_what_its_table_gives_to_another)
{
	Release release = RELEASE__INIT;

	connect_pair();
	ipc_send(sender, &release.base);
	send_numbered(0);
	ipc_drain(sender, 0);
	ck_assert_int_eq(ipc_wait(receiver, 1000), -EPIPE);
	ck_assert_str_eq(ipc_error(receiver), "policyd may not send \"Release\"");
	ck_assert_uint_eq(seen.count, 0);
}
END_TEST

static const struct {
	const char *claim;
	const char *bytes;
	size_t len;
	const char *error;
} bad_frames[] = {
	{ "a size is refused before its bytes come", "\0\4\0\1\0\0\0\0\0\6", 10,
	  "message exceeds maximum size: got 262145, max 262144" },
	{ "two sizes cannot wrap round", "\xff\xff\xff\xff\0\0\0\2\0\6", 10,
	  "message exceeds maximum size: got 4294967297, max 262144" },
	{ "descriptors must be there", "\0\0\0\0\0\0\0\0\1\6Revoke", 16,
	  "Revoke lacks its descriptors" },
	{ "a body must unpack", "\0\0\0\1\0\0\0\0\0\6Revoke\x08", 17, "bad Revoke: Bad message" },
	{ "an unknown name is quoted", "\0\0\0\0\0\0\0\0\0\2\33\n", 12,
	  "policyd may not send \"\\u001b\\u000a\"" },
};

START_TEST(a_bad_frame_closes_the_channel)
{
	connect_pair();
	ck_assert_int_eq(write(ipc_fd(sender), bad_frames[_i].bytes, bad_frames[_i].len),
			 bad_frames[_i].len);
	ck_assert_msg(ipc_wait(receiver, 1000) == -EPIPE, "%s", bad_frames[_i].claim);
	ck_assert_str_eq(ipc_error(receiver), bad_frames[_i].error);
}
END_TEST

START_TEST(a_handler_may_free_its_channel)
{
	connect_pair();
	seen.free_channel = true;
	send_numbered(0);
	send_numbered(1);
	ipc_drain(sender, 0);
	ck_assert_int_eq(ipc_wait(receiver, 1000), 0);
	ck_assert_uint_eq(seen.count, 1);
}
END_TEST

START_TEST(what_a_peer_said_before_it_left_is_still_heard)
{
	Revoke unheard = REVOKE__INIT;

	connect_pair();
	send_numbered(0);
	ipc_drain(sender, 0);
	ipc_free(sender);
	ipc_send(receiver, &unheard.base);
	ck_assert_int_eq(ipc_wait(receiver, 1000), 0);
	ck_assert_uint_eq(seen.count, 1);
	ck_assert_int_eq(ipc_wait(receiver, 1000), -EPIPE);
	ck_assert_str_eq(ipc_error(receiver), IPC_CLOSED);
}
END_TEST

START_TEST(a_peer_that_stops_reading_is_dropped_at_the_backlog_limit)
{
	connect_pair();
	ipc_set_backlog_limit(sender, 100000);
	for (int i = 0; i < 1000; i++)
		send_numbered(3000);
	ck_assert(ipc_failed(sender));
	ck_assert_uint_lt(ipc_backlog(sender), 104000);
}
END_TEST

void unit_add_tests(TCase *tests)
{
	tcase_add_loop_test(tests, descriptors_stay_with_their_messages_however_writes_are_batched,
			    0, 3);
	tcase_add_test(tests, a_role_cannot_send_what_its_table_gives_to_another);
	tcase_add_loop_test(tests, a_bad_frame_closes_the_channel, 0, COUNT(bad_frames));
	tcase_add_test(tests, a_handler_may_free_its_channel);
	tcase_add_test(tests, what_a_peer_said_before_it_left_is_still_heard);
	tcase_add_test(tests, a_peer_that_stops_reading_is_dropped_at_the_backlog_limit);
}
