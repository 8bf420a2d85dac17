/* The filter that scrubs a reply, and that keeps the request from asking for one that it cannot. */
#pragma once

#include "common/http/stream.h"
#include "secretd/lease.h"

/*
 * Scrubbing changes lengths. A reply that declares no more than this is gathered, and the guest
 * is told its new length. A longer one streams without a length.
 */
#define REPLY_GATHER_MAX (64 * 1024)

/* Takes over `lease`, and points *kept at where it now is, until the filter is destroyed. */
struct http_filter *reply_filter_new(const struct lease *lease, struct lease **kept);
