/* Distrusts the daemons: whatever they say ends up as escaped text under their own name. */
#include "policyd/reports.h"

#include <errno.h>

#include "policyd/audit.h"
#include "proto/audit.pb-c.h"
#include "proto/supervise.pb-c.h"

#define TARGET_PART_MAX 200

static struct reader bytes_of(ProtobufCBinaryData data)
{
	return reader_of(data.data, data.len);
}

static void add_secrets(struct fields *fields, const RequestRecord *request)
{
	AUTO_BUF struct buf list = { 0 };

	for (size_t i = 0; i < request->n_secrets; i++) {
		buf_add_text(&list, i ? "," : "[");
		buf_add_json(&list, reader_of_text(request->secrets[i]));
	}
	if (!list.len)
		return;
	buf_add_text(&list, "]");
	fields_json(fields, "secrets", buf_reader(&list));
}

/* A list of pairs, since names repeat and their order matters. Keeps as many as fit. */
static void add_headers(struct fields *fields, const RequestRecord *request)
{
	AUTO_BUF struct buf list = { 0 };

	for (size_t i = 0; i < request->n_headers; i++) {
		size_t before = list.len;

		buf_add_text(&list, before ? ",[" : "[[");
		buf_add_json(&list, bytes_of(request->headers[i]->name));
		buf_add_text(&list, ",");
		buf_add_json(&list, bytes_of(request->headers[i]->value));
		buf_add_text(&list, "]");
		if (fields->text.len + list.len + sizeof(",\"headers\":]") > fields->budget) {
			list.len = before;
			fields->truncated = true;
		}
	}
	if (!list.len)
		return;
	buf_add_text(&list, "]");
	fields_json(fields, "headers", buf_reader(&list));
}

static void count_forbidden(struct policyd *policyd, const RequestRecord *request,
			    const struct endpoint *to)
{
	AUTO_BUF struct buf target = { 0 };

	buf_add(&target, request->method.data, MIN(request->method.len, TARGET_PART_MAX));
	buf_printf(&target, " %s://%s", request->tls ? "https" : "http",
		   *request->name ? request->name : endpoint_text(to).text);
	if (*request->name && to->port != (request->tls ? 443 : 80))
		buf_printf(&target, ":%u", to->port);
	buf_add(&target, request->path.data, MIN(request->path.len, TARGET_PART_MAX));
	audit_denial(policyd, buf_text(&target), request->fix);
}

int report_on_request(struct ipc_message *message)
{
	const RequestRecord *request = message->body;
	struct policyd *policyd = message->arg;
	struct endpoint to;

	if (endpoint_from_wire(request->address, request->port, &to))
		return -EBADMSG;
	struct fields *fields =
		audit_begin(policyd, "request", request->allowed ? "allow" : "forbid");
	fields_text(fields, "rule", request->rule);
	fields_text(fields, "reason", request->reason);
	fields_text(fields, "scheme", request->tls ? "https" : "http");
	fields_endpoint(fields, &to);
	fields_text(fields, "name", request->name);
	fields_bytes(fields, "method", bytes_of(request->method));
	fields_number(fields, "status", request->status);
	if (request->allowed) {
		fields_number(fields, "bytes_sent", request->bytes_sent);
		fields_number(fields, "bytes_received", request->bytes_received);
		fields_number(fields, "duration_ms", request->duration_ms);
	} else {
		count_forbidden(policyd, request, &to);
	}
	/* Only secretd can know, and nobody else may claim it. */
	if (message->from == ROLE__SECRETD)
		add_secrets(fields, request);
	fields_bytes(fields, "path", bytes_of(request->path));
	add_headers(fields, request);
	if (request->allowed)
		audit_end(policyd, request->id);
	else
		audit_end_folded(policyd, request->id);
	return 0;
}

int report_on_violation(struct ipc_message *message)
{
	const Violation *violation = message->body;
	struct policyd *policyd = message->arg;
	struct endpoint to;

	if (endpoint_from_wire(violation->address, violation->port, &to))
		return -EBADMSG;
	AUTO(free)
	char *target = xasprintf("%.200s to %.300s", violation->secret,
				 *violation->name ? violation->name : endpoint_text(&to).text);
	struct fields *fields = audit_begin(policyd, "secret", "block");
	fields_text(fields, "reason", "a placeholder was sent to a host that is not its own");
	fields_text(fields, "secret", violation->secret);
	fields_text(fields, "place", violation->place);
	fields_endpoint(fields, &to);
	fields_text(fields, "name", violation->name);
	fields_flag(fields, "terminate", violation->terminate);
	audit_denial(policyd, target, "");
	audit_end_folded(policyd, violation->id);

	if (violation->terminate) {
		Terminate terminate = TERMINATE__INIT;

		ipc_send(policyd->daemon.monitor, &terminate.base);
	}
	return 0;
}

int report_on_notice(struct ipc_message *message)
{
	const Notice *notice = message->body;

	audit_process(message->arg, "%s: %s", role_name(message->from), notice->text);
	return 0;
}

int report_on_counts(struct ipc_message *message)
{
	const Counts *counts = message->body;

	for (size_t i = 0; i < counts->n_counters; i++) {
		const char *name = counts->counters[i]->name;

		if (!*name || name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_")])
			return -EBADMSG;
		audit_count(message->arg, role_name(message->from), name,
			    counts->counters[i]->value);
	}
	return 0;
}

int report_on_happened(struct ipc_message *message)
{
	const Happened *happened = message->body;
	struct fields *fields =
		audit_begin(message->arg, happened->admin ? "admin" : "process", "info");

	if (happened->admin)
		fields_number(fields, "uid", happened->uid);
	fields_bytes(fields, "reason", bytes_of(happened->text));
	audit_end(message->arg, 0);
	return 0;
}
