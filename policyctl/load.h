/*
 * The POLICY flags, and what they load into. Distrusts every document: it may come from a tenant.
 * A bad flag or policy prints the file, the place and the fix, and exits with EXIT_USAGE.
 * Warnings go to standard error.
 */
#pragma once

#include <getopt.h>
#include <stdio.h>

#include "common/reader.h"
#include "common/util.h"
#include "proto/policy.pb-c.h"

/* A command's own long options stay below LOAD_OPTION_POLICY. */
enum {
	LOAD_OPTION_POLICY = 0x1000,
	LOAD_OPTION_TEMPLATE,
	LOAD_OPTION_NET_RULE,
	LOAD_OPTION_NET,
	LOAD_OPTION_SECRET,
	LOAD_OPTION_PUBLISH,
	LOAD_OPTION_DNS,
	LOAD_OPTION_UPSTREAM_CA,
	LOAD_OPTION_MTU,
	LOAD_OPTION_ALLOW_SOURCES,
};

/* Entries for a table of struct option. */
/* clang-format off */
#define LOAD_OPTIONS \
	{ "policy", required_argument, NULL, LOAD_OPTION_POLICY }, \
	{ "template", required_argument, NULL, LOAD_OPTION_TEMPLATE }, \
	{ "net-rule", required_argument, NULL, LOAD_OPTION_NET_RULE }, \
	{ "net", required_argument, NULL, LOAD_OPTION_NET }, \
	{ "secret", required_argument, NULL, LOAD_OPTION_SECRET }, \
	{ "publish", required_argument, NULL, LOAD_OPTION_PUBLISH }, \
	{ "dns", required_argument, NULL, LOAD_OPTION_DNS }, \
	{ "upstream-ca", required_argument, NULL, LOAD_OPTION_UPSTREAM_CA }, \
	{ "mtu", required_argument, NULL, LOAD_OPTION_MTU }, \
	{ "allow-sources", no_argument, NULL, LOAD_OPTION_ALLOW_SOURCES }
/* clang-format on */

/* Those flags, for --help. */
extern const char load_help[];

struct load_flag {
	int option;
	const char *argument;
};

/* All zeros is no flag. Borrows the arguments. */
struct load_flags {
	struct load_flag *list;
	size_t count;
};

/* Takes what getopt_long returned. False if that is not one of LOAD_OPTIONS. */
bool load_take(struct load_flags *flags, int option, const char *argument);

/* What lies beneath the flags. All zeros is a new sandbox with no operator's defaults. */
struct load_base {
	struct reader defaults; /* JSON */
	bool dry;		/* for check: resolves no nameserver, needs no secret's value */

	/* For an update, all from the sandbox's Description. */
	struct reader policy; /* packed; not empty is what makes it an update */
	struct reader document;
	struct reader template;
	char *const *valued; /* the vault's names that have a value */
	size_t n_valued;

	/* For allow and deny, with no flags: a token to put ahead of the current document. */
	const char *first_rule;
};

struct strings {
	char **items;
	size_t count;
};

/* Owns everything in it. Every descriptor is sealed. */
struct loaded {
	const Policy *policy;
	int policy_fd;
	int document_fd; /* the file and the flags as one document, without values */
	int template_fd; /* likewise; empty if there is no template */

	int vault_fd;		    /* -1 if no value was given; no other copy is left */
	struct strings vault_names; /* what vault_fd holds */
	struct strings used_names;  /* every name of the vault that the policy uses */

	bool enabled;		  /* false: no network, so the policy denies everything */
	const char *ca_cert_path; /* tls.intercept_ca; NULL for none or the operator's */
	const char *ca_key_path;

	struct strings secret_files;	 /* sources, and documents that held a value */
	struct strings secret_variables; /* variables that a value was read from */
	struct strings policy_files;

	struct document *document; /* load.c's own */
};

/* Empties `flags`. */
struct loaded *load_policy(struct load_flags *flags, const struct load_base *base);
void loaded_free(struct loaded *loaded);
DEFINE_AUTO(struct loaded *, loaded_free)

/*
 * The guest's link in this slot. A family is offered if the caller says that the host has a
 * route for it, or if `interface` gives an address. Lives as long as `loaded`.
 */
Interface *load_interface(struct loaded *loaded, uint32_t slot, bool ipv4, bool ipv6);

/* Drops a final newline from a secret's value. Returns NULL, or why it cannot be one. */
const char *load_trim_value(struct reader *text);

/* For people: the rules in the order that they are judged, then the settings. The policy is valid.
 */
void print_policy(FILE *out, const Policy *policy);
