/* Distrusts every field of a message. */
#include "common/http/link_head.h"

#include <errno.h>

/* What a head counts for beside its text, so that a flood of empty ones runs out of credit. */
#define HEAD_OVERHEAD 64

static ProtobufCBinaryData put(uint8_t **space, struct reader text)
{
	ProtobufCBinaryData copy = { text.len, *space };

	if (text.len)
		*space = mempcpy(*space, text.data, text.len);
	return copy;
}

static void put_vec16(uint8_t **space, struct reader text)
{
	put(space, reader_of((uint8_t[]){ text.len >> 8, text.len }, 2));
	put(space, text);
}

HttpHead *link_head_pack(const struct http_head *head)
{
	if (!head)
		return NULL;
	size_t fields_len = 0;

	for (size_t i = 0; i < head->n_fields; i++)
		fields_len += 2 + head->fields[i].name.len + 2 + head->fields[i].value.len;
	HttpHead *message = xmalloc(sizeof(*message) + head->method.len + head->authority.len +
				    head->target.len + head->reason.len + fields_len);
	uint8_t *space = (uint8_t *)(message + 1);

	http_head__init(message);
	message->method = put(&space, head->method);
	message->authority = put(&space, head->authority);
	message->target = put(&space, head->target);
	message->reason = put(&space, head->reason);
	message->fields = (ProtobufCBinaryData){ fields_len, space };
	for (size_t i = 0; i < head->n_fields; i++) {
		put_vec16(&space, head->fields[i].name);
		put_vec16(&space, head->fields[i].value);
	}
	message->status = head->status;
	message->length = head->length;
	message->bodiless = head->bodiless;
	message->websocket = head->websocket;
	return message;
}

static struct reader text_of(ProtobufCBinaryData data)
{
	return data.len ? reader_of(data.data, data.len) : reader_of("", 0);
}

int link_head_unpack(const HttpHead *message, struct http_field space[HTTP_FIELDS_MAX],
		     struct http_head *out)
{
	struct reader fields = text_of(message->fields);

	*out = (struct http_head){
		.method = text_of(message->method),
		.authority = text_of(message->authority),
		.target = text_of(message->target),
		.status = message->status,
		.reason = text_of(message->reason),
		.fields = space,
		.length = message->length,
		.bodiless = message->bodiless,
		.websocket = message->websocket,
	};
	while (fields.len && out->n_fields < HTTP_FIELDS_MAX) {
		out->fields[out->n_fields].name = reader_vec16(&fields);
		out->fields[out->n_fields++].value = reader_vec16(&fields);
	}
	return reader_done(&fields) ? 0 : -EBADMSG;
}

size_t link_head_cost(const HttpHead *message)
{
	return message ? HEAD_OVERHEAD + message->reason.len + message->fields.len : 0;
}

HttpRoute link_route_pack(const struct http_route *route)
{
	HttpRoute message = HTTP_ROUTE__INIT;

	message.address = addr_to_wire(&route->to.addr);
	message.port = route->to.port;
	message.tls = route->tls;
	message.sni = route->sni;
	message.h2c = route->h2c;
	message.pinned = route->pinned;
	message.name = (char *)route->name.text;
	message.flow = route->flow;
	return message;
}

int link_route_unpack(const HttpRoute *message, struct http_route *out)
{
	*out = (struct http_route){ .tls = message->tls,
				    .sni = message->sni,
				    .h2c = message->h2c,
				    .pinned = message->pinned,
				    .flow = message->flow };
	if (endpoint_from_wire(message->address, message->port, &out->to) ||
	    hostname_from_wire(message->name, &out->name))
		return -EBADMSG;
	return out->sni && (!out->tls || !out->name.len) ? -EBADMSG : 0;
}
