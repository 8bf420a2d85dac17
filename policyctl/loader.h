/* What the parts of load_policy share. */
#pragma once

#include "common/document/document.h"
#include "policyctl/load.h"

/* A secret's value, on its way to the vault. */
struct value {
	char *name;
	json_t *text;
	unsigned layers; /* a bit for each layer that gave it */
};

struct loader {
	const struct load_base *base;
	struct loaded *loaded;
	struct document *doc;
	const Policy *current; /* or NULL */
	const char *files[LAYER_COUNT];
	bool allow_sources;
	struct value values[VAULT_VALUES_MAX];
	size_t n_values;
};

/* Exits if the document has failed. */
void loader_check(const struct loader *loader);
/* Takes what a sealed_ function returned. */
int sealed_or_die(int fd);
/* Adds a copy, unless it is there. */
void strings_add(struct strings *strings, const char *text);

/* The flags as a layer; sets loader->files and allow_sources. */
json_t *flags_to_json(struct loader *loader, const struct load_flags *flags);

/*
 * A file's content, in memory that private_free gives back to the kernel, so that no copy of a
 * value stays in the heap. Fails the document, and is empty, if it cannot be read or is too long.
 */
struct reader private_read(struct document *doc, const char *place, const char *path, size_t max);
void private_free(struct reader content, size_t max);

/* Each rewrites the layers so that they no longer depend on this host's files or resolver. */
void embed_files(struct loader *loader);
void resolve_nameservers(struct loader *loader);

/* Moves every value out of the layers, and leaves its name as a "ref". */
void values_extract(struct loader *loader);
struct value *values_find(struct loader *loader, const char *name);
/* Whether the sandbox has a value of that name already. */
bool values_kept(const struct loader *loader, const char *name);
void values_seal(struct loader *loader);

/* Fails unless each value goes only to hosts that whoever gave it chose. Sets used_names. */
void grants_check(struct loader *loader, const Policy *policy);
