/* policyctl's connections to posternd and to monitors. A failure prints its cause and exits. */
#pragma once

#include <jansson.h>

#include "common/arena.h"
#include "common/ipc/ipc.h"
#include "proto/control.pb-c.h"

/* Positions in client.fds after client_describe. */
enum {
	DESCRIBED_POLICY,
	DESCRIBED_DOCUMENT,
	DESCRIBED_TEMPLATE,
	DESCRIBED_FLOOR,
	DESCRIBED_DEFAULTS,
};

/* One connection. What it received lives until client_free. */
struct client {
	struct ipc *ipc;
	char *name;
	struct arena arena;
	const Reservation *reservation;
	const Description *description;
	int fds[IPC_MAX_FDS];
	const char *outcome; /* of the last request: NULL while it runs, "" for success */
	void (*on_row)(json_t *row, void *arg);
	void *row_arg;
	struct ipc *leash; /* a standalone monitor ends when this closes */
	pid_t monitor;	   /* and is our child */
};

/* Waits for a standalone monitor to end. Accepts NULL. */
void client_free(struct client *client);
DEFINE_AUTO(struct client *, client_free)

/* Connects to the sandbox of that name. */
struct client *client_open(const char *name);

/*
 * Each begins a new sandbox, and returns with client->reservation set: through posternd, in any
 * free slot if `slot` is negative; or under a monitor of this process, in slot 0.
 */
struct client *client_reserve(const char *name, int slot);
struct client *client_reserve_standalone(const char *name);

/* Sends a request and waits for Done. The first returns the error or NULL; the second exits. */
const char *client_try(struct client *client, const ProtobufCMessage *request, const int *fds,
		       size_t n_fds);
void client_call(struct client *client, const ProtobufCMessage *request, const int *fds,
		 size_t n_fds);

/* Also fills client->fds. */
const Description *client_describe(struct client *client);

/* Asks on a connection of its own, and calls `on_row` with each object, which is borrowed. */
void client_query(const char *name, Query__Kind kind, void (*on_row)(json_t *row, void *arg),
		  void *arg);
