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
	int patience_ms;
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

/* Connects to the sandbox of that name: one of the user's own, or one of posternd's. */
struct client *client_open(const char *name);
/* The same, and in one folder only. Both return 0 or a negative errno instead of exiting. */
int client_find(const char *name, struct client **out);
int client_connect(const char *dir, const char *name, struct client **out);
/* Connects to posternd, about the sandbox of that name. */
struct client *client_open_service(const char *name);
void client_check_name(const char *name);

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

/* Sends a sealed Vault, unless `vault` is -1, ahead of a request. */
void client_put_vault(struct client *client, int vault, char **names, size_t n_names);

/* Also fills client->fds, which the next two read. The first maps one; the second unpacks. */
const Description *client_describe(struct client *client);
struct reader client_map(const struct client *client, int which);
const Policy *client_policy(struct client *client);

/* Uses the connection up. Returns the error or NULL. */
const char *client_try_query(struct client *client, Query__Kind kind,
			     void (*take_row)(json_t *row, void *arg), void *arg);

/* Asks on a connection of its own, and calls `take_row` with each object, which is borrowed. */
void client_query(const char *name, Query__Kind kind, void (*take_row)(json_t *row, void *arg),
		  void *arg);
