/* Heads and routes, to and from their messages. For link.c. */
#pragma once

#include "common/http/pool.h"
#include "proto/http.pb-c.h"

/* A copy in one allocation, for free. NULL for NULL. The head has passed its check. */
HttpHead *link_head_pack(const struct http_head *head);

/*
 * The head borrows from `message`, and its fields are in `space`. Returns 0
 * or -EBADMSG. The head still needs its check.
 */
int link_head_unpack(const HttpHead *message, struct http_field space[HTTP_FIELDS_MAX],
		     struct http_head *out);

/* The credit that a head uses up; none for NULL. */
size_t link_head_cost(const HttpHead *message);

/* Borrows from `route`. */
HttpRoute link_route_pack(const struct http_route *route);
/* Returns 0 or -EBADMSG. */
int link_route_unpack(const HttpRoute *message, struct http_route *out);
