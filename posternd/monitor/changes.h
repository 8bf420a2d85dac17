/*
 * Changes of policy, secrets or floor, one at a time and each whole or not at all: nothing is
 * kept until policyd has accepted it, and nobody is told before every daemon has applied it.
 */
#pragma once

#include "posternd/monitor/monitor.h"
#include "posternd/monitor/ports.h"
#include "posternd/monitor/vaults.h"

enum change_kind {
	CHANGE_CREATE,
	CHANGE_UPDATE,
	CHANGE_ROTATE,
	CHANGE_FLOOR,
	CHANGE_RESUME, /* changes nothing, and waits for the daemons after a restart */
};

struct change {
	TAILQ_ENTRY(change) link;
	enum change_kind kind;
	uid_t uid;
	bool repeated;
	struct ipc *requester; /* gets Done; NULL if it left */

	int policy, document; /* -1 keeps the current one */
	struct vault vault;
	struct ports ports;
	struct arena memory;
	const Update *update;
};

struct changes *changes_new(struct monitor *monitor);

struct change *change_new(void);
void change_free(struct change *change);

/* Takes `change`. */
void changes_submit(struct monitor *monitor, struct change *change);
/* Begins the next one, if policyd is there and free. */
void changes_advance(struct monitor *monitor);
/* Answers all with this error. */
void changes_fail(struct monitor *monitor, const char *error);
void changes_forget_requester(struct monitor *monitor, const struct ipc *requester);
void changes_on_policyd_death(struct monitor *monitor);
size_t changes_pending(const struct monitor *monitor);

int changes_on_accepted(struct ipc_message *message);
int changes_on_settled(struct ipc_message *message);
