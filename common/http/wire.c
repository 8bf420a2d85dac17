/*
 * Moves bytes between a socket or a strand, TLS and a codec. Distrusts the peer.
 *
 * Input passes through buffers that all wires share, so an idle wire holds none. The interest
 * in reading is dropped only when a paused wire turns out to be readable: most pauses end within
 * the turn, and then cost no system call.
 */
#include "common/http/wire.h"

#include <errno.h>
#include <malloc.h>
#include <openssl/err.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "common/http/budget.h"
#include "common/http/head.h"
#include "common/http/wire_tls.h"
#include "common/timer.h"
#include "proto/flow.pb-c.h"

#define TRIM_AFTER_MS 3000

static uint8_t received[READ_MAX];

static bool is_closed(const struct wire *wire)
{
	return wire->fd < 0 && !wire->strand;
}

void wire_wake(struct wire *wire)
{
	turn_defer(&wire->task);
}

static void let_go(struct wire *wire, void (*free_strand)(struct strand *strand))
{
	if (is_closed(wire))
		return;
	/* policyd's copy would keep the socket in the epoll set after a close. */
	event_drop(&wire->readable);
	event_drop(&wire->writable);
	event_drop(&wire->linger);
	fd_close(&wire->fd);
	if (wire->strand)
		free_strand(MOVE(wire->strand));
	if (wire->id)
		table_remove(&wire->set->by_id, &wire->node);
	wire->ops = NULL;
	wire_wake(wire);
}

void wire_forget(struct wire *wire)
{
	let_go(wire, strand_forget);
}

static void release(struct wire *wire, bool abort)
{
	Release message = RELEASE__INIT;

	if (is_closed(wire))
		return;
	let_go(wire, strand_close);
	message.id = wire->id;
	message.abort = abort;
	if (wire->id)
		ipc_send(wire->set->policyd, &message.base);
}

void wire_abort(struct wire *wire)
{
	release(wire, true);
}

void wire_fail(struct wire *wire, const char *why)
{
	const struct wire_ops *ops = wire->ops;

	wire_abort(wire);
	if (ops)
		ops->failed(wire->arg, why);
}

void wire_revoke(struct wire_set *set, uint64_t id)
{
	struct wire *wire = wire_find(set, id);

	if (wire)
		wire_fail(wire, "the connection was revoked");
}

static bool wants_input(const struct wire *wire)
{
	return !wire->eof && (!wire->ops || (!wire->paused && wire->in.len <= HTTP_HEAD_MAX));
}

static void watch_input(struct wire *wire)
{
	if (wire->reading || is_closed(wire) || !wants_input(wire))
		return;
	wire->reading = !wire->strand || strand_is_readable(wire->strand);
	if (!wire->strand)
		event_add(wire->readable, NULL);
	else if (wire->reading)
		wire_wake(wire);
}

void wire_pause(struct wire *wire, bool paused)
{
	wire->paused = paused;
	watch_input(wire);
}

void wire_resume(struct wire *wire)
{
	if (!wire->in.len && !wire->eof)
		return;
	wire->replay = true;
	wire_wake(wire);
}

/* If `input` hands the wire on, the next user gets what is left at once. */
static void call_input(struct wire *wire, struct reader *bytes)
{
	for (const struct wire_ops *called = NULL; wire->ops && wire->ops != called;) {
		called = wire->ops;
		called->input(wire->arg, bytes);
	}
}

void wire_offer(struct wire *wire, struct reader bytes)
{
	if (!wire->ops)
		return;
	if (wire->in.len) {
		buf_add(&wire->in, bytes.data, bytes.len);
		bytes = buf_reader(&wire->in);
		call_input(wire, &bytes);
		buf_consume(&wire->in, wire->in.len - bytes.len);
		if (!wire->in.len)
			buf_free(&wire->in);
	} else {
		call_input(wire, &bytes);
		buf_add(&wire->in, bytes.data, bytes.len);
	}
}

/* Many peers close without close_notify, so only a record cut in two counts as a failure. */
static void take_eof(struct wire *wire)
{
	if (wire->write_error && wire->write_error != EPIPE) {
		wire_fail(wire, strerror(wire->write_error));
	} else if (wire->ops && wire->ssl && (!wire->secured || SSL_has_pending(wire->ssl))) {
		wire_fail(wire, "the connection closed in the middle of TLS");
	} else {
		wire->eof = true;
		wire_offer(wire, HTTP_TEXT(""));
	}
}

/* No bytes are the end. */
static void take(struct wire *wire, struct reader bytes)
{
	if (!bytes.len)
		take_eof(wire);
	else if (wire->ssl && wire->ops)
		wire_take_sealed(wire, bytes);
	else
		wire_offer(wire, bytes);
	if (wire->eof || wire->in.len || wire->counted)
		wire_wake(wire);
}

/* What came before TLS began goes first, at the end of this turn. */
static bool awaits_replay(const struct wire *wire)
{
	return wire->replay_sealed && wire->ops;
}

static void read_strand(struct wire *wire)
{
	AUTO_BUF struct buf space = { 0 };

	wire->reading = false;
	if (!wants_input(wire) || awaits_replay(wire) || !strand_is_readable(wire->strand))
		return;
	struct reader bytes = strand_read(wire->strand, &space);

	strand_consume(wire->strand, bytes.len);
	take(wire, bytes);
	watch_input(wire);
}

static void on_strand(void *arg)
{
	struct wire *wire = arg;

	if (wire->blocked || wire->strand->failed)
		wire_wake(wire);
	wire->blocked = false;
	if (!wire->strand->failed)
		read_strand(wire);
}

static void on_readable(int fd, UNUSED short what, void *arg)
{
	struct wire *wire = arg;

	if (!wants_input(wire)) {
		wire->reading = false;
		event_del(wire->readable);
		return;
	}
	if (awaits_replay(wire))
		return;
	ssize_t got = recv(fd, received, budget_is_tight() ? RECORD_MAX : READ_MAX, 0);
	if (got >= 0)
		take(wire, reader_of(received, got));
	else if (errno != EAGAIN)
		wire_fail(wire, strerror(errno));
}

struct buf *wire_queue(struct wire *wire)
{
	wire_wake(wire);
	return wire->ssl ? &wire->unsealed : &wire->out;
}

bool wire_is_full(const struct wire *wire)
{
	return budget_queue_is_full(wire->out.len + wire->unsealed.len);
}

void wire_shutdown(struct wire *wire)
{
	if (wire->secured && !wire->closing) {
		wire_seal_queued(wire);
		SSL_shutdown(wire->ssl);
		ERR_clear_error();
	}
	wire->closing = true;
	wire_wake(wire);
}

void wire_finish(struct wire *wire)
{
	wire->ops = NULL;
	wire_shutdown(wire);
}

/* Returns how much was taken, or a negative errno. */
static ssize_t send_out(const struct wire *wire)
{
	if (wire->strand)
		return strand_write(wire->strand, &(struct iovec){ wire->out.data, wire->out.len },
				    wire->out.len);
	ssize_t sent = send(wire->fd, wire->out.data, wire->out.len, MSG_NOSIGNAL);

	return sent >= 0 ? sent : errno == EAGAIN ? 0 : -errno;
}

/* After an error, what the peer sent before it left is still to be read: an early reply, say. */
static void write_out(struct wire *wire)
{
	if (!wire->write_error) {
		ssize_t sent = send_out(wire);

		wire->write_error = MAX(-sent, 0);
		buf_consume(&wire->out, MAX(sent, 0));
		wire->written += MAX(sent, 0);
	}
	wire->blocked = wire->out.len && !wire->write_error;
	if (wire->blocked && !wire->strand)
		event_add(wire->writable, NULL);
	if (wire->blocked)
		return;
	buf_free(&wire->out);
	if (wire->ops && wire->ops->drained && !wire->write_error)
		wire->ops->drained(wire->arg);
}

static void on_writable(UNUSED int fd, UNUSED short what, void *arg)
{
	struct wire *wire = arg;

	wire->blocked = false;
	wire_wake(wire);
}

static void on_lingered(UNUSED int fd, UNUSED short what, void *arg)
{
	release(arg, false);
}

/* Closing with input unread would reset the peer, which could then lose the end of the output. */
static void close_when_done(struct wire *wire)
{
	if (!wire->shut && wire->strand)
		strand_end(wire->strand);
	else if (!wire->shut)
		shutdown(wire->fd, SHUT_WR);
	wire->shut = true;
	if (wire->ops)
		return;
	if (wire->eof) {
		release(wire, false);
	} else if (!wire->linger) {
		wire->linger = must(evtimer_new(wire->set->base, on_lingered, wire));
		timer_arm(wire->linger, WIRE_LINGER_MS);
	}
}

static void replay(struct wire *wire)
{
	if (awaits_replay(wire)) {
		AUTO_BUF struct buf early = wire->in;

		wire->in = (struct buf){ 0 };
		wire->replay_sealed = wire->replay = false;
		if (wire->eof)
			take_eof(wire);
		else
			wire_take_sealed(wire, buf_reader(&early));
	} else if (wire->replay) {
		wire->replay = false;
		wire_offer(wire, HTTP_TEXT(""));
	}
}

static void settle(struct wire *wire)
{
	if (budget_count(&wire->counted, wire->in.len + wire->out.len))
		wire_fail(wire, "the sandbox holds too much unread data");
	else if (wire->strand && wire->strand->failed)
		wire_fail(wire, "the guest's side is lost");
	else if (wire->write_error && (wire->eof || wire->write_error == EPROTO))
		wire_fail(wire, strerror(wire->write_error));
	else if (wire->closing && !wire->out.len)
		close_when_done(wire);
	watch_input(wire);
}

static void destroy(struct wire *wire)
{
	if (wire->on_free)
		wire->on_free(wire->owner);
	wire_set_trim_soon(wire->set);
	budget_count(&wire->counted, 0);
	SSL_free(wire->ssl);
	buf_free(&wire->in);
	buf_free(&wire->unsealed);
	buf_free(&wire->out);
	turn_cancel(&wire->task);
	free(wire);
}

static void end_turn(struct turn_task *task)
{
	struct wire *wire = CONTAINER_OF(task, struct wire, task);

	if (is_closed(wire)) {
		destroy(wire);
		return;
	}
	replay(wire);
	if (wire->strand && wire->reading)
		read_strand(wire);
	if (wire->ops && wire->ops->flush)
		wire->ops->flush(wire->arg);
	if (is_closed(wire))
		return;
	wire_seal_queued(wire);
	buf_free(&wire->unsealed);
	if (wire->out.len && !wire->blocked)
		write_out(wire);
	if (!is_closed(wire))
		settle(wire);
}

void wire_set_ops(struct wire *wire, const struct wire_ops *ops, void *arg)
{
	wire->ops = ops;
	wire->arg = arg;
}

struct wire *wire_find(const struct wire_set *set, uint64_t id)
{
	return TABLE_FIND(&set->by_id, &id, sizeof(id), struct wire, node);
}

static struct wire *create(struct wire_set *set, int fd, uint64_t id, const struct wire_ops *ops,
			   void *arg)
{
	struct wire *wire = NEW(struct wire);

	*wire = (struct wire){ .set = set, .id = id, .fd = fd, .task.run = end_turn };
	if (id)
		table_add(&set->by_id, &wire->node, &wire->id, sizeof(wire->id));
	wire_set_ops(wire, ops, arg);
	return wire;
}

struct wire *wire_new(struct wire_set *set, int fd, uint64_t id, const struct wire_ops *ops,
		      void *arg)
{
	struct wire *wire = create(set, fd, id, ops, arg);

	wire->readable = must(event_new(set->base, fd, EV_READ | EV_PERSIST, on_readable, wire));
	wire->writable = must(event_new(set->base, fd, EV_WRITE, on_writable, wire));
	watch_input(wire);
	return wire;
}

struct wire *wire_join(struct wire_set *set, struct trunk *trunk, uint64_t id,
		       const struct wire_ops *ops, void *arg)
{
	struct wire *wire = create(set, -1, id, ops, arg);

	wire->strand = strand_new(trunk, id, on_strand, wire);
	wire_wake(wire);
	return wire;
}

static void on_trim(UNUSED int fd, UNUSED short what, UNUSED void *arg)
{
	malloc_trim(0);
}

void wire_set_trim_soon(struct wire_set *set)
{
	if (!evtimer_pending(set->trim, NULL))
		timer_arm(set->trim, TRIM_AFTER_MS);
}

struct wire_set *wire_set_new(struct event_base *base, struct ipc *policyd)
{
	struct wire_set *set = NEW(struct wire_set);

	set->base = base;
	set->policyd = policyd;
	set->trim = must(evtimer_new(base, on_trim, NULL));
	return set;
}
