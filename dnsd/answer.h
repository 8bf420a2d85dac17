/*
 * What a guest may be told about one question: a CNAME chain, the records of the asked type at its
 * end, and an SOA if there are none. Nothing else of a resolver's reply is kept, so the addresses
 * that answer_addresses lists are the only ones in it.
 */
#pragma once

#include "common/addr.h"
#include "dnsd/query.h"

#define ANSWER_CHAIN_MAX 16
#define ANSWER_TTL_MAX 3600

enum {
	TYPE_SVCB = 64,
	TYPE_HTTPS = 65
};

/* All zeros is an empty NOERROR. */
struct answer {
	ns_rcode rcode;
	bool truncated;
	uint16_t n_answers; /* any record after these is the SOA */
	uint32_t ttl;	    /* the least of any record */
	struct buf records; /* in wire form, valid right after the question */
};

void answer_free(struct answer *answer);
#define AUTO_ANSWER __attribute__((cleanup(answer_free)))

/*
 * Fills `out`, which is empty, from a resolver's reply. Returns 0, or leaves a SERVFAIL and returns
 * -EBADMSG, or -ELOOP for a chain of more than ANSWER_CHAIN_MAX.
 */
int answer_parse(struct reader reply, const struct question *question, struct answer *out);

/* Adds the address to an answer that has no other kind of record, if `type` asks for its family. */
void answer_add_address(struct answer *answer, uint16_t type, const struct addr *addr);

/* Appends a struct addr for each A and AAAA record. */
void answer_addresses(const struct answer *answer, struct buf *out);

struct record {
	struct reader whole;
	uint16_t type;
	struct reader data;
};

/* Takes the next of an answer's records; false at the end. */
bool record_next(struct reader *records, struct record *out);
