/*
 * Distrusts tlsd. A request with values on lease goes
 *
 *	exchange == [range] == reply == pool == request == origin
 *
 * so the pool, which keeps a request in order to retry it, only ever sees placeholders.
 */
#include "secretd/forward.h"

#include "secretd/range.h"
#include "secretd/reply.h"
#include "secretd/request.h"

/*
 * The rules were applied to the authority, but the certificate and the secrets go by the route.
 * Were they to differ, one host's rules would decide on another host's key.
 */
static bool names_agree(const struct http_exchange *exchange)
{
	struct hostname name;

	return policy_authority_name(exchange->request->authority, &name) == 0 &&
	       hostname_equal(&name, &exchange->route.name);
}

static struct http_filter *on_connection(void *arg, const struct http_assurance *assurance)
{
	struct lease *lease = arg;
	struct http_exchange *exchange =
		CONTAINER_OF(lease->decision, struct http_exchange, decision);

	return request_filter_new(exchange, lease, assurance);
}

static struct http_stream *append(struct http_stream *end, struct http_filter *filter)
{
	http_join(end, &filter->guest);
	return &filter->origin;
}

void forward_request(struct http_exchange *exchange, struct keyring *const *current)
{
	struct http_stream *end = &exchange->filter.origin;
	struct lease lease, *kept;

	if (!names_agree(exchange)) {
		http_exchange_fail(exchange, HTTP_FAILURE(403, "host_mismatch",
							  "Host is not the connection's name"));
		return;
	}
	lease_init(&lease, current, &exchange->route.name, &exchange->decision);
	if (!lease.now.list.len) {
		lease_free(&lease);
		http_pool_open(exchange->proxy->pool, &exchange->route, end, NULL, NULL);
		return;
	}
	struct http_filter *reply = reply_filter_new(&lease, &kept);

	if (http_head_find(exchange->request, "range"))
		end = append(end, range_filter_new(kept));
	http_pool_open(exchange->proxy->pool, &exchange->route, append(end, reply), on_connection,
		       kept);
}
