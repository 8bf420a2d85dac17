/*
 * Messages between Postern's processes: protobuf on a Unix stream socket, with descriptors and
 * raw payload beside it. A channel's peer has one role, fixed when the channel is made, and its
 * table of routes says what that role may send. Anything else closes the channel unread.
 */
#pragma once

#include <event2/event.h>
#include <protobuf-c/protobuf-c.h>
#include <sys/uio.h>

#include "common/reader.h"
#include "common/util.h"
#include "proto/base.pb-c.h"

#define IPC_MAX_FDS 8
#define IPC_PARTS_MAX 256
/* The most that a message and its payload may take, unless ipc_set_limit says otherwise. */
#define IPC_MESSAGE_MAX (256 * 1024)

enum {
	FROM_OPERATOR = 1 << ROLE__OPERATOR,
	FROM_POSTERND = 1 << ROLE__POSTERND,
	FROM_MONITOR = 1 << ROLE__MONITOR,
	FROM_POLICYD = 1 << ROLE__POLICYD,
	FROM_NETD = 1 << ROLE__NETD,
	FROM_DNSD = 1 << ROLE__DNSD,
	FROM_TLSD = 1 << ROLE__TLSD,
	FROM_SECRETD = 1 << ROLE__SECRETD,
};

struct ipc;

/* One received message. All of it is gone when the handler returns; fd_move keeps a descriptor. */
struct ipc_message {
	struct ipc *channel;
	Role from;
	void *arg; /* as given to ipc_new */
	const void *body;
	struct reader payload;
	int fds[IPC_MAX_FDS]; /* -1 where none came */
};

/*
 * A table ends with an empty route. A handler that returns a negative errno declares the peer
 * broken, which closes the channel. It may free its own channel.
 */
struct ipc_route {
	const ProtobufCMessageDescriptor *type;
	unsigned from;
	int (*handle)(struct ipc_message *message);
};

/* Called once, from the loop, when the channel is of no more use. The owner then frees it. */
#define IPC_CLOSED "connection closed" /* the `why` when the peer just left */
typedef void ipc_close_fn(void *arg, const char *why);

/*
 * Takes `fd`. With a `base` the channel runs by itself; without one it moves only in ipc_wait
 * and ipc_drain, and `on_close` may be NULL.
 */
struct ipc *ipc_new(struct event_base *base, int fd, Role peer, const struct ipc_route *routes,
		    ipc_close_fn *on_close, void *arg);
/* Drops whatever is not yet sent. Accepts NULL. */
void ipc_free(struct ipc *ipc);
DEFINE_AUTO(struct ipc *, ipc_free)

void ipc_set_limit(struct ipc *ipc, size_t message_max);
int ipc_fd(const struct ipc *ipc);

/*
 * Sending queues a copy and never calls back. All that one turn of the loop queued leaves in one
 * write. A NULL or closed channel swallows the message.
 */
void ipc_send(struct ipc *ipc, const ProtobufCMessage *body);
void ipc_send_payload(struct ipc *ipc, const ProtobufCMessage *body, struct reader payload);
/*
 * The payload is the first `len` bytes of at most IPC_PARTS_MAX `parts`. A long one is written at
 * once, to spare the copy; that needs writev, a non-blocking socket and SIGPIPE ignored.
 */
void ipc_send_bulk(struct ipc *ipc, const ProtobufCMessage *body, const struct iovec *parts,
		   size_t len);
/* Sends copies of `fds`. Needs sendmsg, which only policyd's jail allows. */
void ipc_send_fds(struct ipc *ipc, const ProtobufCMessage *body, const int *fds, size_t n_fds);
/* For records that nobody waits for: leaves within 50 ms, or earlier with other messages. */
void ipc_send_later(struct ipc *ipc, const ProtobufCMessage *body);

/* Bytes not yet written. Whoever can be made to send without bound watches this. */
size_t ipc_backlog(const struct ipc *ipc);
/* Makes a backlog past `max` close the channel. */
void ipc_set_backlog_limit(struct ipc *ipc, size_t max);
/* Calls `on_drained` with the channel's arg whenever the backlog returns to zero. */
void ipc_on_drained(struct ipc *ipc, void (*on_drained)(void *arg));
/* Stops or resumes reading; messages already read are still delivered. */
void ipc_pause(struct ipc *ipc, bool paused);

/*
 * Block, with poll, until at least one message was handled, or until all is written. Return 0,
 * -ETIMEDOUT (never, for a negative timeout) or -EPIPE, for which ipc_error has the reason.
 */
int ipc_wait(struct ipc *ipc, int timeout_ms);
int ipc_drain(struct ipc *ipc, int timeout_ms);
const char *ipc_error(const struct ipc *ipc);
/* False for NULL. */
bool ipc_failed(const struct ipc *ipc);

/* "netd", "policyd" and so on. */
const char *role_name(Role role);
