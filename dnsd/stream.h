/* The guest's TCP connections: port 53, and what tlsd finds inside TLS on port 853. */
#pragma once

#include "dnsd/dnsd.h"

/* Connections; one more is reset. */
#define STREAM_COUNT_MAX 256
/* Queries of one connection that are under way; later ones wait their turn. */
#define STREAM_PENDING_MAX 32
/* A connection on which nothing has moved for this long is closed. */
#define STREAM_IDLE_MS 30000

/* The handler for GuestStream. */
int stream_on_new(struct ipc_message *message);

/* Does nothing for an id that is not a stream's. */
void stream_revoke(struct dnsd *dnsd, uint64_t id);

/* After dnsd->held was cleared. */
void stream_resume_all(struct dnsd *dnsd);
