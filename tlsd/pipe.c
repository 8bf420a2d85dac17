/* DNS over TLS: the plain text goes to and from dnsd unread. */
#include <stdlib.h>

#include "tlsd/tlsd.h"

struct pipe_end {
	struct wire *wire;
	struct pipe_end *other;
	struct pipe *pipe;
};

struct pipe {
	struct pipe_end guest, dnsd;
};

static void close_pipe(struct pipe *pipe, void (*how)(struct wire *wire))
{
	how(pipe->guest.wire);
	how(pipe->dnsd.wire);
	free(pipe);
}

static void on_input(void *arg, struct reader *bytes)
{
	struct pipe_end *end = arg;
	struct wire *out = end->other->wire;

	wire_write(out, reader_take(bytes, bytes->len));
	wire_pause(end->wire, wire_is_full(out));
	if (end->wire->eof && out->eof)
		close_pipe(end->pipe, wire_finish);
	else if (end->wire->eof)
		wire_shutdown(out);
}

static void on_drained(void *arg)
{
	const struct pipe_end *end = arg;

	wire_pause(end->other->wire, false);
}

static void on_failed(void *arg, UNUSED const char *why)
{
	const struct pipe_end *end = arg;

	close_pipe(end->pipe, wire_abort);
}

void pipe_start(struct wire *guest, int fd)
{
	static const struct wire_ops ops = {
		.input = on_input,
		.failed = on_failed,
		.drained = on_drained,
	};
	struct pipe *pipe = NEW(struct pipe);

	pipe->guest = (struct pipe_end){ guest, &pipe->dnsd, pipe };
	pipe->dnsd = (struct pipe_end){ wire_new(guest->set, fd, 0, &ops, &pipe->dnsd),
					&pipe->guest, pipe };
	wire_set_ops(guest, &ops, &pipe->guest);
}
