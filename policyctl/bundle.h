/* The certificates that a guest is to trust. */
#pragma once

#include "common/arena.h"
#include "common/buf.h"
#include "common/table.h"
#include "proto/monitor.pb-c.h"
#include "proto/policy.pb-c.h"

/* All zeros is an empty bundle. */
struct bundle {
	struct reader *certs; /* each as base64 without line ends, in the order added */
	size_t count;
	struct table seen;
	struct arena arena;
};

void bundle_free(struct bundle *bundle);
#define AUTO_BUNDLE __attribute__((cleanup(bundle_free)))

/* Takes the certificates that it does not have yet, and nothing else: no key and no comment. */
void bundle_add(struct bundle *bundle, struct reader pem);

/* The sandbox's CA, then upstream_ca_cert, then the host's roots if `host_roots` is set. */
void bundle_add_sandbox(struct bundle *bundle, const Sandbox *sandbox, const Policy *policy,
			bool host_roots);

/* One of bundle.certs, or all of them. */
void bundle_write_cert(struct reader cert, struct buf *out);
void bundle_write_pem(const struct bundle *bundle, struct buf *out);

/* A Java trust store, with the customary password "changeit". */
void bundle_write_jks(const struct bundle *bundle, struct buf *out);

/* The variables that name a bundle to the usual clients. Ends with NULL. */
extern const char *const bundle_variables[];
