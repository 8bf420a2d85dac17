#include "tests/fuzz/strands.h"

#include <errno.h>

#include "common/ipc/trunk.h"
#include "common/timer.h"

#define BRIDGES_MAX 12

struct bridge {
	uint64_t id;
	struct event *readable;
	size_t credit;
	Role peer;
	bool opened, ended;
};

static struct bridge bridges[BRIDGES_MAX];
static size_t added;

static void on_readable(int fd, UNUSED short what, void *arg)
{
	static uint8_t space[STRAND_WINDOW_MAX];
	struct bridge *bridge = arg;
	ssize_t got = recv(fd, space, bridge->credit, 0);
	Piece piece = PIECE__INIT;

	piece.id = bridge->id;
	piece.open = !bridge->opened;
	piece.end = bridge->ended = got <= 0;
	piece.close = got < 0;
	got = MAX(got, 0);
	ipc_send_payload(stage_channel(bridge->peer), &piece.base, reader_of(space, got));
	bridge->opened = true;
	bridge->credit -= got;
	if (bridge->ended || !bridge->credit)
		event_del(bridge->readable);
	stage_stir();
}

static void close_bridge(struct bridge *bridge)
{
	int fd = bridge->readable ? event_get_fd(bridge->readable) : -1;

	event_drop(&bridge->readable);
	fd_close(&fd);
}

void strands_add(uint64_t id, Role peer)
{
	struct bridge *bridge = &bridges[added++ % BRIDGES_MAX];

	close_bridge(bridge);
	*bridge = (struct bridge){ .id = id, .peer = peer, .credit = STRAND_WINDOW_MIN };
	bridge->readable = must(event_new(stage_base(), stage_socket(SOCK_STREAM),
					  EV_READ | EV_PERSIST, on_readable, bridge));
	if (peer == ROLE__NETD)
		event_add(bridge->readable, NULL);
}

/* What the socket does not take is never credited, as with a reader that has stopped. */
static void pass_on(struct bridge *bridge, const Piece *piece, struct reader payload)
{
	int fd = event_get_fd(bridge->readable);
	ssize_t sent = payload.len ? send(fd, payload.data, payload.len, MSG_NOSIGNAL) : 0;
	Piece reply = PIECE__INIT;

	reply.id = bridge->id;
	reply.credit = reply.consumed = MAX(sent, 0);
	reply.close = sent < 0 && errno == EPIPE;
	if (reply.credit || reply.close)
		ipc_send(stage_channel(bridge->peer), &reply.base);
	if (piece->end)
		shutdown(fd, SHUT_WR);
	bridge->opened = true;
	bridge->credit = MIN(bridge->credit + piece->credit, STRAND_WINDOW_MAX);
	if (bridge->credit && !bridge->ended)
		event_add(bridge->readable, NULL);
}

void strands_hear(const struct ipc_message *message)
{
	const Piece *piece = message->body;

	for (struct bridge *bridge = bridges; bridge < bridges + BRIDGES_MAX; bridge++)
		if (bridge->readable && bridge->id == piece->id)
			pass_on(bridge, piece, message->payload);
}

void strands_clear(void)
{
	for (size_t i = 0; i < BRIDGES_MAX; i++)
		close_bridge(&bridges[i]);
	added = 0;
}
