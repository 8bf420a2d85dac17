/*
 * What a flow's first bytes are. Anything that a lenient server might take for TLS or HTTP counts
 * as that, or a rule by name could be escaped; all else is opaque as soon as it can be told.
 */
#pragma once

#include "common/buf.h"
#include "common/hostname.h"

#define SNIFF_MAX (64 * 1024)
#define SNIFF_GREETING_SIZE 9

enum sniffed {
	SNIFFED_NOTHING_YET,
	SNIFFED_OPAQUE,
	SNIFFED_TLS,
	SNIFFED_HTTP1,
	SNIFFED_HTTP2,
	SNIFFED_MALFORMED, /* a bad or ancient ClientHello, or no verdict within SNIFF_MAX */
};

enum line_part {
	LINE_BEFORE_METHOD,
	LINE_METHOD,
	LINE_AFTER_METHOD,
};

/* Starts as zeros. It remembers how far it came, so a trickle costs no more than one piece. */
struct sniffer {
	bool intercepted; /* TLS must not pass unread here, even if binary data has to wait */
	size_t seen;
	struct buf hello; /* the handshake, out of its records */
	size_t in_record; /* how much of the present record is still to come */
	enum line_part part;
	size_t method_at, method_end;
};

/* `bytes` is all that has come. For TLS, `sni` is set, and empty if it is absent or an address. */
enum sniffed sniff(struct sniffer *sniffer, struct reader bytes, bool eof, struct hostname *sni);
void sniffer_free(struct sniffer *sniffer);

/* Whether an origin's first bytes are the header of HTTP/2's opening SETTINGS. */
bool sniff_is_http2_greeting(struct reader bytes);
