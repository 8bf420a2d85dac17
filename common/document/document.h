/*
 * From JSON to a Policy. A document is a stack of layers, each checked and brought into one
 * spelling as it is set. Nothing here reads a file, prints or exits. The first error sticks and
 * stops all further work, so a caller looks at `error` when it needs a result.
 */
#pragma once

#include <jansson.h>

#include "common/arena.h"
#include "common/policy/policy.h"

#define DOCUMENT_BYTES_MAX (32 << 20)
#define DOCUMENT_DEPTH_MAX 16
/* These two bound the memory that parsing takes. */
#define DOCUMENT_VALUES_MAX 3000000
#define DOCUMENT_CONTAINERS_MAX 700000
#define LIST_ENTRIES_MAX 100000
#define REQUEST_RULES_MAX 10000
#define SECRETS_MAX 256
#define SECRET_VALUE_MAX 16384
#define VAULT_VALUES_MAX 1024 /* of secrets and of injected headers together */
#define SECRET_HOSTS_MAX 1024
#define PLACEHOLDER_MAX 1024
#define PUBLISHED_PORTS_MAX 1024
#define NAMESERVERS_MAX 16
#define WARNINGS_SHOWN_MAX 20

#define MTU_DEFAULT 1500
#define MTU_MIN 576
#define MTU_MAX 65520

#define DOCUMENT_PLACE_MAX 512
#define MAPPED_RULE_PREFIX "e2b-transform-"

/* An earlier layer's scalars win, and its rules come first. */
enum layer {
	LAYER_FLAGS,
	LAYER_FILE,
	LAYER_TEMPLATE,
	LAYER_DEFAULTS,
	LAYER_COUNT,
};

/* All zeros is an empty document. It owns whatever is built from it. */
struct document {
	struct {
		const char *name;
		json_t *json; /* in snake_case, with no nulls, `network` or E2B's map; or NULL */
		bool had_map; /* its request rules were E2B's map */
	} layers[LAYER_COUNT];
	char *error;
	struct buf warnings; /* lines */
	size_t n_warnings;   /* those past WARNINGS_SHOWN_MAX too */
	struct arena arena;
	struct buf packed; /* by document_build, like the next */
	struct policy *compiled;
};

void document_free(struct document *doc);
#define AUTO_DOCUMENT __attribute__((cleanup(document_free)))

void document_fail(struct document *doc, const char *format, ...) PRINTF(2, 3);
void document_warn(struct document *doc, const char *format, ...) PRINTF(2, 3);
/* Fails if `count` is past `max`, and returns whether it is not. */
bool document_within(struct document *doc, const char *place, const char *unit, size_t count,
		     size_t max);

/* `name` is for messages. Neither keeps or changes its input. */
void document_parse_layer(struct document *doc, enum layer layer, const char *name,
			  struct reader text);
void document_set_layer(struct document *doc, enum layer layer, const char *name,
			const json_t *json);

/* The value at a path such as "tls.cache.capacity", or NULL. */
json_t *json_at(const json_t *json, const char *path);
/* Sets it, making the objects on the way, and takes the reference. */
void json_put(json_t *json, const char *path, json_t *value);
/* The string at `path`, or `otherwise`. */
char *text_at(const json_t *json, const char *path, const char *otherwise);
bool json_is_word(const json_t *json, const char *word);

/* A value and where it stands. */
struct cursor {
	json_t *value;
	enum layer layer;
	size_t index;
	char place[DOCUMENT_PLACE_MAX]; /* "agent.json: allow_out[2]" */

	struct document *doc;
	const char *path;
	bool replacing;
	size_t next;
};

/* The value of the first layer that has one; NULL if none has. */
struct cursor document_find(struct document *doc, const char *path);

/* Walks the lists at `path` as they are joined. A few, such as dns.nameservers, are replaced. */
struct cursor document_list(struct document *doc, const char *path);
bool cursor_next(struct cursor *at);
#define DOCUMENT_FOREACH(at, doc, path)                                                            \
	for (struct cursor at = document_list(doc, path); cursor_next(&(at));)

/* The flags and the file as one layer that means the same. The caller owns it. */
json_t *document_request(const struct document *doc);

/*
 * Builds, compiles and reviews the policy. Expects that the caller has replaced each secret's value
 * with a "ref", each CA file with its PEM and each nameserver's name with its address; it leaves
 * out the last two if not. Secrets keep the placeholders that they have in `current`, which may be
 * NULL. Returns NULL on error.
 */
Policy *document_build(struct document *doc, const Policy *current);

/* Whether the flags or the file say outright that the default is open. */
bool document_opens_outright(const struct document *doc);

/* The guest's link, from the key `interface`. NULL on error. */
Interface *document_interface(struct document *doc, uint32_t slot, bool ipv4, bool ipv6);

/* Whether a CA is given as PEM and not as a path. */
bool is_pem(const char *text);
/* Whether a nameserver is given as NAME or NAME:PORT. */
bool nameserver_name(const char *text, struct hostname *name, uint16_t *port);
