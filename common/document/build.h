/* What the parts of document_build share. Each parser returns NULL after it has failed `doc`. */
#pragma once

#include "common/document/shape.h"

/* A new message in the document's arena. */
#define MESSAGE(doc, type) document_message(doc, &type##__descriptor)
void *document_message(struct document *doc, const ProtobufCMessageDescriptor *type);

/* Adds to a repeated field. */
#define APPEND(doc, message, field, item)                                                          \
	({                                                                                         \
		__typeof__(*(message)->field) item_ = (item);                                      \
		(message)->field =                                                                 \
			document_grow(doc, (message)->field, (message)->n_##field, sizeof(item_)); \
		(message)->field[(message)->n_##field++] = item_;                                  \
	})
void *document_grow(struct document *doc, void *items, size_t count, size_t size);

char *document_copy(struct document *doc, const char *text);
char *document_printf(struct document *doc, const char *format, ...) PRINTF(2, 3);
ProtobufCBinaryData document_bytes(struct document *doc, const void *data, size_t len);

/* The value at `path`, or `otherwise`. */
bool bool_at(const json_t *json, const char *path, bool otherwise);
bool document_bool(struct document *doc, const char *path, bool otherwise);

/* ADDR or ADDR/BITS, IPv6 in brackets or not, with the host's bits cleared. Fails nothing. */
bool cidr_parse(const char *text, struct addr *addr, unsigned *bits);

/* The colon of HOST:PORT, where an IPv6 HOST has brackets; or NULL. */
char *port_colon(const char *text);

/* NAME, or *.NAME as a pattern of the kind `wildcard`, or "*". */
HostPattern *parse_pattern(struct document *doc, const char *place, const char *text,
			   HostPattern__Kind wildcard);
/* The same, or an address or CIDR. */
Target *parse_host(struct document *doc, const char *place, const char *text,
		   HostPattern__Kind wildcard);
/* A name with no wildcard in it, as a pattern of that kind. */
HostPattern *parse_name(struct document *doc, const char *place, const char *text,
			HostPattern__Kind kind);
Target *target_of_pattern(struct document *doc, HostPattern *pattern);

/* Each leaves the stage and the origin to the caller. */
Rule *parse_token(struct document *doc, const char *place, const char *text);
Rule *parse_rule_object(struct document *doc, const char *place, const json_t *json);

/* Whether it is a token of RFC 9110, as a method and a header's name are. */
bool is_http_token(const char *text);

AuditLevel audit_level_of(const json_t *word, AuditLevel otherwise);

void build_rules(struct document *doc, Policy *policy);
void build_request_rules(struct document *doc, Policy *policy);
void build_secrets(struct document *doc, Policy *policy, const Policy *current);
void build_settings(struct document *doc, Policy *policy);

/* Once doc->compiled is set: what can never match or be applied. */
void review_policy(struct document *doc);
