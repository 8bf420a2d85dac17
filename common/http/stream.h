/*
 * One request and its reply, between two parties that each hold a struct http_stream. Codecs are
 * the parties at the two ends, and filters stand between them:
 *
 *	guest's codec == exchange == filter == pool == filter == origin's codec
 *
 * Each direction carries a head (a reply may have interim ones first), pieces of body, and an end
 * with or without trailers. The two directions are independent. Then one party closes:
 *
 *  - without a failure, only the origin's side, after the reply's end, once it has the whole
 *    request or wants no more of it;
 *  - with a failure, either side at any time.
 *
 * Whatever is passed is borrowed for that call. Any call may call back, even to close, before it
 * returns. So a party frees its memory only from a turn_task, and calls on a closed stream do
 * nothing. Sending out of order, or against the declared length, closes the stream for both.
 */
#pragma once

#include "common/http/head.h"
#include "common/http/turn.h"

/* A party that holds this much for a slow receiver pauses the sender. */
#define HTTP_BACKLOG_HIGH (128 * 1024)

enum http_retry {
	HTTP_RETRY_NEVER,
	HTTP_RETRY_IDEMPOTENT, /* a kept connection died before any byte of the reply */
	HTTP_RETRY_SAFE,       /* the origin did not act on the request */
};

/* If no reply has begun, the guest gets one made from this; otherwise, a reset. */
struct http_failure {
	unsigned status;    /* 403 counts as a denial; 0 is always a reset */
	const char *code;   /* for programs, such as "origin_unreachable" */
	const char *reason; /* for people */
	const char *rule;   /* may be NULL */
	enum http_retry retry;
};

#define HTTP_FAILURE(status_, code_, reason_)                                                      \
	(&(struct http_failure){ .status = (status_), .code = (code_), .reason = (reason_) })

struct http_stream;

/* What a party is told. In a filter, a NULL member passes the call on to the other side. */
struct http_stream_ops {
	void (*head)(struct http_stream *stream, const struct http_head *head);
	void (*body)(struct http_stream *stream, struct reader piece);
	void (*end)(struct http_stream *stream, const struct http_head *trailers);
	/*
	 * stream->paused changed. While it is set, stop reading or granting credit; what is already
	 * read may still be sent. Never send from here: defer that.
	 */
	void (*pause)(struct http_stream *stream);
	/* The other party closed, with NULL for a clean close. Nothing follows. */
	void (*closed)(struct http_stream *stream, const struct http_failure *failure);
};

enum http_phase {
	HTTP_PHASE_HEAD,
	HTTP_PHASE_BODY,
	HTTP_PHASE_ENDED,
};

/* Set `ops`; the rest starts as zeros, and is for the owner to read only. */
struct http_stream {
	const struct http_stream_ops *ops;
	struct http_stream *peer;   /* NULL unless joined and open */
	struct http_filter *filter; /* if it is a side of one */
	bool paused;		    /* the peer has asked this party to stop */
	enum http_phase sent;	    /* how far this party's own message is */
	int64_t unsent;		    /* of its declared length; negative if there is none */
};

/* Starts both afresh. Neither may be joined already. */
void http_join(struct http_stream *a, struct http_stream *b);

void http_send_head(struct http_stream *stream, const struct http_head *head);
void http_send_body(struct http_stream *stream, struct reader piece);
void http_send_end(struct http_stream *stream, const struct http_head *trailers);
/* Asks the peer to stop sending, or lets it go on. Cheap if nothing changes. */
void http_pause(struct http_stream *stream, bool paused);
/* Tells the peer, and not the caller. */
void http_close(struct http_stream *stream, const struct http_failure *failure);

/* A party in the middle. A member of the filter's own structure, zeroed. */
struct http_filter {
	struct http_stream guest;  /* hears the request and sends the reply */
	struct http_stream origin; /* sends the request and hears the reply */
	bool closed;
	void (*destroy)(struct http_filter *filter);
	struct turn_task reaper;
};

/* Either table may be NULL. `destroy` only frees: the neighbours may be gone by then. */
void http_filter_init(struct http_filter *filter, const struct http_stream_ops *request_ops,
		      const struct http_stream_ops *reply_ops,
		      void (*destroy)(struct http_filter *filter));
/*
 * Closes both sides, and destroys the filter at the end of the turn. It may be called again. A
 * filter's own `closed` must lead here. To block a request, call it with a 403.
 */
void http_filter_close(struct http_filter *filter, const struct http_failure *failure);

/* The structure of `type` whose filter, `member`, has `stream` as a side. */
#define HTTP_FILTER_OF(stream, type, member) CONTAINER_OF((stream)->filter, type, member)
