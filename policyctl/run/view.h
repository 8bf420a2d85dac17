/* What the command sees of the file system. A failure prints its cause and exits. */
#pragma once

#include "policyctl/draft.h"

#define VIEW_FOLDER "/run/sandbox"
#define VIEW_BUNDLE VIEW_FOLDER "/ca-bundle.pem"
#define VIEW_TRUST_STORE VIEW_FOLDER "/cacerts"

struct view {
	const struct draft *draft;
	struct strings hidden; /* --hide */
	const char *audit_path;
};

/* For the first process of new user, mount and PID namespaces, while it has every capability. */
void view_build(const struct view *view);
