/*
 * A guest could fetch an echo in parts that are each too short to hold a value. This filter asks
 * the origin for a margin on both sides of a Range, and trims the reply once it is scrubbed.
 */
#pragma once

#include "common/http/stream.h"
#include "secretd/lease.h"

/* Goes on the guest's side of the reply's filter, for a request that has a Range. */
struct http_filter *range_filter_new(const struct lease *lease);
