/* Relays one query and its reply. Distrusts the resolver. */
#include "dnsd/forward.h"

#include <errno.h>
#include <stdlib.h>

#include "common/timer.h"
#include "dnsd/dial.h"
#include "dnsd/query.h"

struct forward {
	int fd;
	bool tcp;
	uint16_t id;
	struct event *writable, *readable;
	struct buf out, in;
	forward_fn *done;
	void *arg;
};

static void fail(struct forward *forward)
{
	forward->done(forward->arg, reader_of(NULL, 0));
}

static void on_writable(int fd, UNUSED short what, void *arg)
{
	struct forward *forward = arg;
	ssize_t sent = send(fd, forward->out.data, forward->out.len, MSG_NOSIGNAL);

	if (sent < 0 && errno != EAGAIN) {
		fail(forward);
		return;
	}
	buf_consume(&forward->out, MAX(sent, 0));
	event_add(forward->out.len ? forward->writable : forward->readable, NULL);
}

static bool is_reply(const struct forward *forward, struct reader message)
{
	struct reader header = reader_take(&message, NS_HFIXEDSZ);

	return reader_u16(&header) == forward->id && reader_u16(&header) & FLAG_REPLY;
}

static void on_readable(int fd, UNUSED short what, void *arg)
{
	struct forward *forward = arg;
	uint8_t space[NS_MAXMSG];
	ssize_t got = recv(fd, space, sizeof(space), 0);

	if (got <= 0) {
		if (!got || errno != EAGAIN)
			fail(forward);
		return;
	}
	struct reader reply = reader_of(space, got);
	if (forward->tcp) {
		buf_add(&forward->in, space, got);
		struct reader in = buf_reader(&forward->in);
		reply = reader_vec16(&in);
	}
	if (is_reply(forward, reply))
		forward->done(forward->arg, reply);
	else if (forward->tcp && !reader_failed(reply))
		fail(forward);
}

struct forward *forward_new(struct event_base *base, Protocol protocol, const struct addr *server,
			    struct reader query, forward_fn *done, void *arg)
{
	AUTO_FD int fd = dial_socket(protocol);

	if (fd < 0 || dial_connect(fd, &(struct endpoint){ *server, NS_DEFAULTPORT }))
		return NULL;
	struct forward *forward = NEW(struct forward);
	forward->tcp = protocol == PROTOCOL__TCP;
	forward->done = done;
	forward->arg = arg;
	if (forward->tcp)
		buf_add_uint(&forward->out, query.len, 2);
	buf_add(&forward->out, query.data, query.len);
	forward->id = reader_u16(&query);
	forward->writable = must(event_new(base, fd, EV_WRITE, on_writable, forward));
	forward->readable = must(event_new(base, fd, EV_READ | EV_PERSIST, on_readable, forward));
	forward->fd = fd_move(&fd);
	event_add(forward->writable, NULL);
	return forward;
}

void forward_free(struct forward *forward)
{
	if (!forward)
		return;
	event_free(forward->writable);
	event_free(forward->readable);
	fd_close(&forward->fd);
	buf_free(&forward->out);
	buf_free(&forward->in);
	free(forward);
}
