/* What wire.c and wire_tls.c ask of each other. */
#pragma once

#include "common/http/wire.h"

#define RECORD_MAX SSL3_RT_MAX_PLAIN_LENGTH
#define READ_MAX (128 * 1024)

/* wire.c: gives plain text to whoever speaks on the wire; and aborts it, telling them. */
void wire_offer(struct wire *wire, struct reader bytes);
void wire_fail(struct wire *wire, const char *why);

/* wire_tls.c: opens and offers all of `bytes`; and moves `unsealed` to `out`. */
void wire_take_sealed(struct wire *wire, struct reader bytes);
void wire_seal_queued(struct wire *wire);
