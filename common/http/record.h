/* What the guest and the operator are told of a request. */
#pragma once

#include "common/http/proxy.h"

struct request_question record_question(const struct http_exchange *exchange);

/* Sends the guest a whole reply with a JSON body. */
void record_reply(struct http_exchange *exchange, const struct http_failure *failure);

/* Queues the RequestRecord. `failure` is NULL if the request ran its course. */
void record_send(struct http_exchange *exchange, const struct http_failure *failure);
