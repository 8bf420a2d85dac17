/* Both ends; each distrusts the other. */
#include "common/ipc/trunk.h"

#include <errno.h>
#include <stdlib.h>

#include "common/budget.h"
#include "common/timer.h"
#include "proto/flow.pb-c.h"

#define PIECE_SIZE_MAX 64
/* So that a short request never waits behind much bulk. */
#define BACKLOG_MAX (512 * 1024)
/* Twice the flows of a sandbox, as those that have just ended count too. */
#define STRANDS_MAX 32768
#define SWEEP_MS 5000

struct trunk {
	struct daemon *daemon;
	Role peer;
	struct ipc *channel;
	bool asked;
	struct event *sweep;
	struct table strands;
	TAILQ_HEAD(, strand) queue; /* those that wait for the channel, or for room in it */
	struct strand *notified;    /* NULL once it is freed */
};

static bool is_netd(const struct trunk *trunk)
{
	return trunk->peer == ROLE__TLSD;
}

static struct strand *find(const struct trunk *trunk, uint64_t id)
{
	return TABLE_FIND(&trunk->strands, &id, sizeof(id), struct strand, node);
}

static struct strand *create(struct trunk *trunk, uint64_t id)
{
	struct strand *strand = xmalloc(sizeof(*strand));

	*strand = (struct strand){ .trunk = trunk,
				   .id = id,
				   .credit = STRAND_WINDOW_MIN,
				   .window = STRAND_WINDOW_MIN,
				   .granted = STRAND_WINDOW_MIN };
	table_add(&trunk->strands, &strand->node, &strand->id, sizeof(strand->id));
	return strand;
}

struct strand *strand_new(struct trunk *trunk, uint64_t id, void (*notify)(void *arg), void *arg)
{
	struct strand *strand = find(trunk, id) ?: create(trunk, id);

	strand->notify = notify;
	strand->arg = arg;
	return strand;
}

static void leave_queue(struct strand *strand)
{
	if (strand->queued)
		TAILQ_REMOVE(&strand->trunk->queue, strand, in_queue);
	strand->queued = false;
}

void strand_forget(struct strand *strand)
{
	struct trunk *trunk = strand->trunk;

	if (trunk->notified == strand)
		trunk->notified = NULL;
	leave_queue(strand);
	table_remove(&trunk->strands, &strand->node);
	budget_count(&strand->counted, 0);
	buf_free(&strand->unread);
	free(strand);
}

static bool is_heard(const struct strand *strand)
{
	return !strand->failed && !strand->forsaken;
}

static void send_piece(struct strand *strand, Piece piece, const struct iovec *parts, size_t len)
{
	piece.id = strand->id;
	piece.open = is_netd(strand->trunk) && !strand->opened;
	strand->opened = true;
	strand->credit -= len;
	strand->unconsumed += len;
	ipc_send_bulk(strand->trunk->channel, &piece.base, parts, len);
}

void strand_close(struct strand *strand)
{
	Piece piece = PIECE__INIT;

	piece.close = true;
	if (strand->opened && is_heard(strand))
		send_piece(strand, piece, NULL, 0);
	strand_forget(strand);
}

bool strand_is_readable(const struct strand *strand)
{
	return strand->fresh.len || strand->unread.len || strand->ended;
}

struct reader strand_read(struct strand *strand, struct buf *space)
{
	struct reader fresh = reader_take(&strand->fresh, strand->fresh.len);

	if (!strand->unread.len)
		return fresh;
	*space = strand->unread;
	strand->unread = (struct buf){ 0 };
	budget_count(&strand->counted, 0);
	buf_add(space, fresh.data, fresh.len);
	return buf_reader(space);
}

void strand_consume(struct strand *strand, size_t len)
{
	Piece piece = PIECE__INIT;

	strand->consumed += len;
	if (strand->consumed < strand->window / 4 || !is_heard(strand))
		return;
	size_t window = budget_is_tight()
				? MAX(strand->window - strand->consumed, STRAND_WINDOW_MIN)
				: MIN(strand->window * 2, STRAND_WINDOW_MAX);

	piece.consumed = strand->consumed;
	piece.credit = strand->consumed + window - strand->window;
	strand->window = window;
	send_piece(strand, piece, NULL, 0);
	strand->granted += piece.credit;
	strand->consumed = 0;
}

static bool has_room(const struct trunk *trunk)
{
	return trunk->channel && ipc_backlog(trunk->channel) < BACKLOG_MAX;
}

static bool may_send(struct strand *strand)
{
	struct trunk *trunk = strand->trunk;
	NeedLink need = NEED_LINK__INIT;

	if (has_room(trunk))
		return true;
	if (!strand->queued)
		TAILQ_INSERT_TAIL(&trunk->queue, strand, in_queue);
	strand->queued = true;
	if (!trunk->channel && !trunk->asked && is_netd(trunk)) {
		need.peer = trunk->peer;
		ipc_send(trunk->daemon->policyd, &need.base);
		trunk->asked = true;
	}
	return false;
}

ssize_t strand_write(struct strand *strand, const struct iovec *parts, size_t len)
{
	if (!is_heard(strand))
		return -EPIPE;
	if (!strand->credit || !may_send(strand))
		return 0;
	len = MIN(len, strand->credit);
	send_piece(strand, (Piece)PIECE__INIT, parts, len);
	return len;
}

bool strand_end(struct strand *strand)
{
	Piece piece = PIECE__INIT;

	if (!is_heard(strand))
		return true;
	if (!strand->opened && !may_send(strand))
		return false;
	piece.end = true;
	send_piece(strand, piece, NULL, 0);
	return true;
}

static bool is_abandoned(const struct strand *strand)
{
	return !strand->notify && !is_heard(strand);
}

static void on_sweep(UNUSED int fd, UNUSED short what, void *arg)
{
	struct trunk *trunk = arg;

	TABLE_FOREACH(node, &trunk->strands) {
		struct strand *strand = CONTAINER_OF(node, struct strand, node);

		if (is_abandoned(strand) && strand->stale) {
			strand_forget(strand);
		} else if (is_abandoned(strand)) {
			strand->stale = true;
			timer_arm(trunk->sweep, SWEEP_MS);
		}
	}
}

/*
 * A strand that nobody has claimed is ahead of policyd's announcement, or behind its own end. One
 * that netd did not abort is kept for a while, in case it is the first.
 */
static void notify(struct strand *strand)
{
	struct event *sweep = strand->trunk->sweep;

	if (strand->notify)
		strand->notify(strand->arg);
	else if (strand->forsaken && !strand->ended)
		strand_forget(strand);
	else if (is_abandoned(strand) && !evtimer_pending(sweep, NULL))
		timer_arm(sweep, SWEEP_MS);
}

static void deliver(struct strand *strand, struct reader payload)
{
	struct trunk *trunk = strand->trunk;

	strand->fresh = payload;
	trunk->notified = strand;
	notify(strand);
	if (!MOVE(trunk->notified) || !strand->fresh.len)
		return;
	buf_add(&strand->unread, payload.data, payload.len);
	strand->fresh.len = 0;
	if (budget_count(&strand->counted, strand->unread.len)) {
		strand->failed = true;
		notify(strand);
	}
}

static int on_piece(struct ipc_message *message)
{
	struct trunk *trunk = message->arg;
	const Piece *piece = message->body;
	size_t len = message->payload.len;
	struct strand *strand = find(trunk, piece->id);

	if (piece->open && (is_netd(trunk) || trunk->strands.count >= STRANDS_MAX))
		return -EPROTO;
	if (piece->open)
		(strand = strand ?: create(trunk, piece->id))->opened = true;
	if (!strand || !strand->opened || !is_heard(strand))
		return 0;
	if (len > strand->granted || (len && strand->ended) ||
	    piece->consumed > strand->unconsumed ||
	    piece->credit > STRAND_WINDOW_MAX - strand->credit)
		return -EPROTO;
	strand->granted -= len;
	strand->credit += piece->credit;
	strand->unconsumed -= piece->consumed;
	strand->ended |= piece->end;
	strand->forsaken = piece->close;
	deliver(strand, message->payload);
	return 0;
}

static void wake_queue(void *arg)
{
	struct trunk *trunk = arg;

	for (struct strand *strand; has_room(trunk) && (strand = TAILQ_FIRST(&trunk->queue));) {
		leave_queue(strand);
		notify(strand);
	}
}

static void disconnect(void *arg, UNUSED const char *why)
{
	struct trunk *trunk = arg;

	ipc_free(MOVE(trunk->channel));
	TABLE_FOREACH(node, &trunk->strands) {
		struct strand *strand = CONTAINER_OF(node, struct strand, node);

		strand->failed |= strand->opened && !strand->forsaken;
		notify(strand);
	}
}

void trunk_connect(struct trunk *trunk, int fd)
{
	static const struct ipc_route routes[] = {
		{ &piece__descriptor, FROM_NETD | FROM_TLSD, on_piece },
		{ 0 },
	};

	if (trunk->channel)
		disconnect(trunk, NULL);
	trunk->asked = false;
	trunk->channel = ipc_new(trunk->daemon->base, fd, trunk->peer, routes, disconnect, trunk);
	ipc_set_limit(trunk->channel, STRAND_WINDOW_MAX + PIECE_SIZE_MAX);
	ipc_on_drained(trunk->channel, wake_queue);
	wake_queue(trunk);
}

struct trunk *trunk_new(struct daemon *daemon, Role peer)
{
	struct trunk *trunk = NEW(struct trunk);

	*trunk = (struct trunk){ .daemon = daemon, .peer = peer };
	TAILQ_INIT(&trunk->queue);
	trunk->sweep = must(evtimer_new(daemon->base, on_sweep, trunk));
	return trunk;
}
