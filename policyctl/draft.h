/* A sandbox in the making, for run and add alike. A failure prints its cause and exits. */
#pragma once

#include "common/buf.h"
#include "policyctl/client.h"
#include "policyctl/load.h"

struct draft {
	struct client *client; /* borrowed */
	struct loaded *loaded;
	Sandbox sandbox; /* the caller may add labels */
	struct buf ca_cert;
};

/*
 * Loads the policy under the client's reservation, and sends the monitor the CA's key, the
 * values, the published ports and, unless its path is NULL, the audit file.
 */
struct draft *draft_new(struct client *client, struct load_flags *flags, const char *audit_path);

/* Sends the link, which is -1 if the monitor makes it, and returns when the sandbox is ready. */
void draft_create(struct draft *draft, const AttachTo *attach, int link);

void draft_free(struct draft *draft);
DEFINE_AUTO(struct draft *, draft_free)

/* Names a new file that is to go if the program exits before draft_create has returned. */
void draft_unlink_on_failure(const char *path);
