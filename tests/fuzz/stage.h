/*
 * Runs a daemon's own main() and event loop inside a fuzz target, on a clock that moves only when
 * told to. Every channel that the daemon opens, and every socket that it is given, ends here.
 *
 * An input is a script of steps, parted by "~~". Each starts with a letter:
 *
 *	m CHANNEL TYPE DESCRIPTORS FIELDS... PAYLOAD	a message that the channel's table accepts
 *	x CHANNEL BYTES		raw bytes, unless the daemon would exit at a bad frame
 *	h CHANNEL		hang up, likewise
 *	w SOCKET BYTES		write to the far end of a socket; the newest is 0
 *	b SOCKET BYTES		the same, repeated into a burst
 *	s SOCKET, c SOCKET	shut it down; close it
 *	d			stop or resume reading the sockets
 *	t TIME			let time pass
 *	a MOOD			change how the daemon's questions are answered
 *
 * Any other letter is the target's own.
 */
#pragma once

#include <sys/socket.h>

#include "common/ipc/ipc.h"
#include "proto/flow.pb-c.h"
#include "proto/monitor.pb-c.h"
#include "tests/fuzz/fuzz.h"

/* Each target defines one. Any member may be missing. */
extern const struct play {
	/* After the daemon's main(), which returns where it would start its loop. */
	void (*start)(void);
	/* Before and after each script. */
	void (*begin)(void), (*end)(void);
	void (*step)(uint8_t letter, struct reader rest);
	/* For each message of the daemon's; `from` is the role that it was sent to. */
	void (*hear)(struct ipc_message *message);
	/* The daemon has opened a channel. */
	void (*opened)(Role peer, void *arg);
	/* The daemon may exit, which frees nothing. This clears its variables for a new start. */
	void (*died)(void);
	bool leaks; /* turns the leak checker off */
} play;

/* What the last step "a" gave; zero asks for the most willing answer. */
extern unsigned stage_mood;

#define HEARD(message, type) (((const ProtobufCMessage *)(message)->body)->descriptor == &(type))

/* The far end of the newest channel to that role, or NULL. */
struct ipc *stage_channel(Role role);

/*
 * Sends a message with a descriptor for each letter of `kinds`: a [s]tream or [d]atagram socket,
 * one that nobody can reach [x], or a sealed [p]olicy as the mood picks it, [v]ault or [e]mpty
 * file.
 */
void stage_send(struct ipc *channel, const ProtobufCMessage *body, const char *kinds);
/* Sends Configure, with this PEM as the CA's certificate. */
void stage_configure(const char *ca_cert);
/* Sends Link. */
void stage_link(Role peer);
/* Sends GuestStream, to the address and port that `input` gives. Returns its id. */
uint64_t stage_guest_stream(struct reader *input, const char *kinds);
/* Answers with a socket or, in some moods, with an error. */
void stage_grant(struct ipc *channel, uint64_t ticket, Protocol protocol);

/* One end of a new pair, for the daemon. The other becomes socket 0. */
int stage_socket(int type);
/* Writes to socket 0, and lets the daemon act. */
void stage_write(struct reader bytes);
/* Takes all that waits at `listener` for one connection. Returns its first byte, or -1 and errno.
 */
int stage_take_call(int listener);
/* What was last read from any socket. */
struct reader stage_last_read(void);
/* A number that was not used before. It is revoked when the script ends. */
uint64_t stage_serial(void);

/* For a target's own events, which say when they have given the daemon something to do. */
struct event_base *stage_base(void);
void stage_stir(void);

/* Runs the daemon until it has nothing to do. */
void stage_settle(void);
/* Ends a daemon that has `died`, as a signal would. */
_Noreturn void stage_kill(void);
