#include "common/http/hold.h"

#include <stdlib.h>

#include "common/http/budget.h"

void http_hold_head(struct http_hold *hold, const struct http_head *head)
{
	hold->head = http_head_copy(head);
	budget_count(&hold->counted, hold->counted + http_head_size(head));
}

void http_hold_body(struct http_hold *hold, struct reader piece)
{
	buf_add(&hold->body, piece.data, piece.len);
	budget_count(&hold->counted, hold->counted + piece.len);
}

void http_hold_end(struct http_hold *hold, const struct http_head *trailers)
{
	hold->trailers = http_head_copy(trailers);
	hold->ended = true;
	if (trailers)
		budget_count(&hold->counted, hold->counted + http_head_size(trailers));
}

void http_hold_replay(const struct http_hold *hold, struct http_stream *stream)
{
	if (hold->head)
		http_send_head(stream, hold->head);
	http_send_body(stream, buf_reader(&hold->body));
	if (hold->ended)
		http_send_end(stream, hold->trailers);
}

void http_hold_free(struct http_hold *hold)
{
	budget_count(&hold->counted, 0);
	free(hold->head);
	free(hold->trailers);
	buf_free(&hold->body);
	*hold = (struct http_hold){ 0 };
}
