/* A filter that keeps a request waiting until there is somewhere for it to go. */
#pragma once

#include "common/http/hold.h"

struct gate;

/* Initialise with TAILQ_INIT. A gate leaves its queue when it opens or its stream closes. */
TAILQ_HEAD(gate_queue, gate);

/* Joins `stream` to the next party and returns true, or returns false to go on waiting. */
typedef bool gate_try_fn(void *arg, struct http_stream *stream, const struct http_head *head);

/* Joins `stream` to a new gate, to which the head must be sent at once. */
void gate_add(struct gate_queue *queue, struct http_stream *stream, gate_try_fn *attempt,
	      void *arg);

/* Tries each gate once, in order. */
void gate_retry(struct gate_queue *queue);
