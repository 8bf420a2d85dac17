/* Makes local replies and audit records. Their text is partly the guest's, and stays text. */
#include "common/http/record.h"

#include <inttypes.h>
#include <stdlib.h>

#include "proto/audit.pb-c.h"

/* A record must fit a message whatever the head was. */
#define RECORD_TEXT_MAX 4096
#define RECORD_HEADERS_MAX 128

struct request_question record_question(const struct http_exchange *exchange)
{
	const struct http_route *route = &exchange->route;

	return (struct request_question){
		.to = route->to,
		.tls = route->tls,
		.sni = route->sni ? &route->name : NULL,
		.authority = exchange->request->authority,
		.pinned = route->pinned,
		.method = exchange->request->method,
		.target = exchange->request->target,
	};
}

static void add_member(struct buf *json, const char *key, const char *value)
{
	if (!value)
		return;
	buf_printf(json, "\"%s\":", key);
	buf_add_json(json, reader_of_text(value));
	buf_add_text(json, ",");
}

void record_reply(struct http_exchange *exchange, const struct http_failure *failure)
{
	AUTO_BUF struct buf json = { 0 };
	struct http_field type = { HTTP_TEXT("Content-Type"), HTTP_TEXT("application/json") };

	buf_add_text(&json, "{");
	add_member(&json, "code", failure->code);
	add_member(&json, "reason", failure->reason);
	add_member(&json, "rule", failure->rule);
	buf_printf(&json, "\"id\":\"%016" PRIx64 "\"}\n", exchange->id);

	struct http_head head = {
		.status = failure->status,

		.fields = &type,
		.n_fields = 1,
		.length = json.len,
		.bodiless = exchange->request && reader_equals(exchange->request->method, "HEAD"),
	};
	exchange->status = failure->status;
	http_send_head(&exchange->filter.guest, &head);
	if (!head.bodiless)
		http_send_body(&exchange->filter.guest, buf_reader(&json));
	http_send_end(&exchange->filter.guest, NULL);
}

static ProtobufCBinaryData bytes_of(struct reader text)
{
	return (ProtobufCBinaryData){ MIN(text.len, RECORD_TEXT_MAX), (uint8_t *)text.data };
}

static bool is_credential(struct reader name)
{
	static const char *const hints[] = { "auth", "cookie",	"credential", "key",  "pass",
					     "sig",  "session", "secret",     "token" };

	for (size_t i = 0; i < COUNT(hints); i++)
		if (http_text_has(name, hints[i]))
			return true;
	return false;
}

static void describe_headers(const struct http_head *request, RequestRecord *record)
{
	static HeaderRecord headers[RECORD_HEADERS_MAX], *pointers[RECORD_HEADERS_MAX];

	record->headers = pointers;
	record->n_headers = MIN(request->n_fields, RECORD_HEADERS_MAX);
	for (size_t i = 0; i < record->n_headers; i++) {
		const struct http_field *field = &request->fields[i];

		header_record__init(&headers[i]);
		headers[i].name = bytes_of(field->name);
		headers[i].value =
			bytes_of(is_credential(field->name) ? HTTP_TEXT("***") : field->value);
		pointers[i] = &headers[i];
	}
}

static void describe_request(const struct http_exchange *exchange, RequestRecord *record)
{
	struct reader path = exchange->request->target;
	const uint8_t *query = memchr(path.data, '?', path.len);

	if (exchange->decision.audit == AUDIT_LEVEL__FULL)
		describe_headers(exchange->request, record);
	else if (query)
		path.len = query - path.data;
	record->method = bytes_of(exchange->request->method);
	record->path = bytes_of(path);
}

static void describe_outcome(const struct http_exchange *exchange,
			     const struct http_failure *failure, RequestRecord *record)
{
	const struct decision *decision = &exchange->decision.decision;
	bool judged = decision->verdict == VERDICT_INSPECT;
	const char *rule = decision->rule, *reason = decision->reason;

	record->allowed = judged && (!failure || failure->status != 403);
	if (failure) {
		rule = failure->rule ?: record->allowed ? rule : failure->code;
		reason = failure->reason;
	}
	record->rule = (char *)(rule ?: "");
	record->reason = (char *)(reason ?: "");
}

void record_send(struct http_exchange *exchange, const struct http_failure *failure)
{
	AUTO_BUF struct buf fix = { 0 };
	RequestRecord record = REQUEST_RECORD__INIT;

	if (exchange->decision.decision.verdict == VERDICT_FORBID) {
		struct request_question question = record_question(exchange);

		policy_fix_request(&question, &exchange->decision, &fix);
		if (fix.len <= RECORD_TEXT_MAX)
			record.fix = (char *)buf_text(&fix);
	}
	if (exchange->request)
		describe_request(exchange, &record);
	describe_outcome(exchange, failure, &record);
	record.id = exchange->id;
	record.address = addr_to_wire(&exchange->route.to.addr);
	record.port = exchange->route.to.port;
	record.name = exchange->route.name.text;
	record.tls = exchange->route.tls;
	record.status = exchange->status;
	record.bytes_sent = exchange->bytes_sent;
	record.bytes_received = exchange->bytes_received;
	record.duration_ms = MIN(now_ms() - exchange->began_ms, UINT32_MAX);
	record.secrets = (char **)exchange->secrets.data;
	record.n_secrets = exchange->secrets.len / sizeof(char *);
	ipc_send_later(exchange->proxy->daemon->policyd, &record.base);
}
