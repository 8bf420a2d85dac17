/* The policy language as plain walks down lists, sharing no logic with the engine. */
#pragma once

#include "common/policy/policy.h"

#define MODEL_LIST_MAX 6
#define MODEL_PINS_MAX 3

struct model_address {
	const char *text;
	const char *group;  /* "never" for one that is never routed */
	const char *inside; /* the IPv4 address that it carries, or NULL */
};

struct model_rule {
	bool allow;
	const char *direction, *target, *protocol;
	unsigned low, high; /* 0: any port */
};

/* NULL or 0 is an absent field. */
struct model_request_rule {
	bool allow;
	const char *scheme, *sni, *host, *method, *path;
	unsigned port;
};

struct model {
	struct model_rule rules[MODEL_LIST_MAX];
	struct model_request_rule requests[MODEL_LIST_MAX];
	const char *allow_out[MODEL_LIST_MAX], *deny_out[MODEL_LIST_MAX];
	size_t n_rules, n_requests, n_allow_out, n_deny_out;
	const char *egress; /* "allow", "deny" or "public" */
	bool ingress, learn, intercept, unprotected, is_floor;
	const char *bypass, *may_be_private;
};

struct model_flow {
	bool ingress;
	const char *protocol; /* "tcp", "udp" or "icmp" */
	const struct model_address *to;
	unsigned port;
	Wire wire;
	const char *name;
	const char *pins[MODEL_PINS_MAX];
	size_t n_pins;
};

struct model_path {
	const char *written, *normalised;
};

enum outcome {
	OUTCOME_DENY,
	OUTCOME_ONLY_403,
	OUTCOME_INSPECT,
	OUTCOME_ALLOW,
};

enum outcome model_flow(const struct model *model, const struct model_flow *flow);
enum outcome model_lookup(const struct model *model, const char *name);
bool model_answer(const struct model *model, const char *name, const struct model_address *to);
/* For a request whose Host is the flow's name, or else its address. */
bool model_request(const struct model *model, const struct model_flow *flow, const char *method,
		   const struct model_path *path);
