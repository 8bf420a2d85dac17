/* A policy's placeholders, and a search for them in text that comes in pieces. No values here. */
#pragma once

#include "common/secret/escape.h"
#include "common/secret/matcher.h"
#include "proto/policy.pb-c.h"

/* Secrets that share a placeholder are listed together. */
struct placeholder {
	struct reader text;
	const Secret **secrets;
	size_t n_secrets;
	size_t index; /* below placeholders.count */
};

struct placeholders {
	struct placeholder *all;
	size_t count;
	struct matcher *matcher; /* each as it is, percent-encoded and JSON-escaped */
	bool alphabet[256];	 /* the bytes that they are made of */
	size_t shortest;
	struct arena *arena;
};

/* Borrows `settings` for as long as it lives. */
struct placeholders *placeholders_new(const Policy *settings);
void placeholders_free(struct placeholders *set);
DEFINE_AUTO(struct placeholders *, placeholders_free)

/* Called with each stretch of the text in order; `found` is NULL between placeholders. */
typedef void placeholder_fn(void *arg, struct reader text, const struct placeholder *found);

/*
 * Where placeholders overlap, the first wins, and of those the longest. Unless this is the `last`
 * piece, an end that may yet become a placeholder waits in `held`, which starts empty and which
 * the caller frees. So the outcome is the same wherever the text is split.
 */
void placeholders_scan(const struct placeholders *set, struct buf *held, struct reader piece,
		       bool last, placeholder_fn *visit, void *arg);
