/* A guest's query, and the reply to it. */
#pragma once

#include <arpa/nameser.h>

#include "common/buf.h"
#include "common/hostname.h"

/* The largest UDP reply, whatever the guest offers: it needs no fragments on any IPv6 link. */
#define QUERY_UDP_MAX 1232
/* The largest query, with its options and padding. */
#define QUERY_SIZE_MAX 4096

/* The header's second word. */
enum {
	FLAG_REPLY = 0x8000,
	FLAG_OPCODE = 0x7800,
	FLAG_TRUNCATED = 0x0200,
	FLAG_RECURSION_DESIRED = 0x0100,
	FLAG_RECURSION_AVAILABLE = 0x0080,
	FLAG_CHECKING_DISABLED = 0x0010,
	FLAG_RCODE = 0x000f,
};

struct answer;

struct question {
	uint16_t type;
	struct hostname name; /* empty if the guest's is no host name */
};

struct query {
	struct question question;
	uint16_t id;
	uint16_t flags;
	uint16_t udp_max;
	bool edns;
	ns_rcode unsupported; /* if not zero, this is the whole answer */
	uint16_t asked_len;
	uint8_t asked[NS_MAXCDNAME + NS_QFIXEDSZ]; /* the question as the guest spelled it */
};

/* Accepts one uncompressed question, and no record but OPT. Returns 0 or -EBADMSG. */
int query_parse(struct reader message, struct query *out);

/*
 * Appends a reply of at most `max` bytes, at least NS_PACKETSZ, in which every record has this
 * `ttl`. If need be it holds the first whole records only, and says so.
 */
void query_reply(const struct query *query, const struct answer *answer, uint32_t ttl, size_t max,
		 struct buf *out);
