/*
 * The policy engine. It is pure: a compiled policy and a question in, a verdict and its reason
 * out, with no I/O and no clock. Every answer takes in the operator's floor, if there is one.
 */
#pragma once

#include "common/addr.h"
#include "common/buf.h"
#include "common/hostname.h"
#include "proto/policy.pb-c.h"

#define POLICY_PACKED_MAX (128 << 20)
#define POLICY_UNPACKED_MAX (512 << 20)

struct policy;

/*
 * Compiles a packed Policy under a packed floor, which is empty for none, and keeps no pointer
 * into either. Distrusts both. Returns 0 or -EBADMSG.
 */
int policy_compile(struct reader packed, struct reader floor, struct policy **out);
void policy_free(struct policy *policy);
DEFINE_AUTO(struct policy *, policy_free)

/* The checked message. Owned by the policy, as is every pointer in a decision. */
const Policy *policy_settings(const struct policy *policy);

/* The level below which the floor lets no request's audit fall. */
AuditLevel policy_least_audit(const struct policy *policy);

/* Where the sandbox stands: what makes up the group `host`. */
struct policy_site {
	const Interface *interface;
	const struct addr *host_addrs;
	size_t n_host_addrs;
};

enum verdict {
	VERDICT_DENY,	 /* no such name, a reset or a drop */
	VERDICT_FORBID,	 /* 403 */
	VERDICT_ALLOW,	 /* passes as it is */
	VERDICT_INSPECT, /* passes, decrypted or under request rules */
	VERDICT_PEEK,	 /* for a SYN: the first bytes decide */
};

/* What stands in the way, and so what could lift a denial. */
enum obstacle {
	OBSTACLE_RULE,	/* a rule or the default */
	OBSTACLE_QUIC,	/* block_quic_on_intercept */
	OBSTACLE_FIXED, /* the floor, or something else that no rule can lift */
};

struct decision {
	enum verdict verdict;
	enum obstacle obstacle;
	const char *rule;   /* the deciding rule as written or named; "default" for the default */
	const char *origin; /* where that rule came from */
	const char *reason; /* a short phrase */
	bool learned;	    /* only learn mode let it through */
	bool no_dial;	    /* with PEEK or INSPECT: it may get a 403, but never a socket */
};

struct flow_question {
	bool ingress;
	Protocol protocol;
	struct endpoint to; /* for ingress, the peer's address and the guest's port */
	Wire wire;
	const struct hostname *name;	    /* the SNI or Host; NULL or empty for none */
	const struct hostname *const *pins; /* every name pinned to the address */
	size_t n_pins;
};

/*
 * For plain HTTP, ALLOW and INSPECT both mean that each request is still judged. Knows nothing
 * of ports 53 and 853, which policy_service sorts out first.
 */
struct decision policy_judge_flow(const struct policy *policy, const struct policy_site *site,
				  const struct flow_question *flow);

/*
 * For a flow that is open when the policy changes. Never PEEK: a TCP flow whose first bytes were
 * never seen is judged by its pins, and denied if it might be one that is now decrypted.
 */
struct decision policy_judge_open_flow(const struct policy *policy, const struct policy_site *site,
				       const struct flow_question *flow);

enum service {
	SERVICE_NONE,	      /* an ordinary flow */
	SERVICE_DNS,	      /* goes to dnsd */
	SERVICE_DNS_OVER_TLS, /* goes to tlsd, then dnsd */
	SERVICE_BLOCKED,      /* a name protocol that would go round dnsd */
};

enum service policy_service(const struct policy *policy, Protocol protocol, uint16_t port);

/* Whether TLS to this port is decrypted, for every name that is not bypassed. */
bool policy_intercepts_port(const struct policy *policy, uint16_t port);

/* Whether the floor lets the sandbox use a resolver that its own policy names. */
struct decision policy_judge_resolver(const struct policy *policy, const struct policy_site *site,
				      Protocol protocol, const struct endpoint *resolver);

/* Whether the address is a stand-in, which is never dialled. */
bool policy_is_stand_in(const struct addr *addr);

enum lookup_route {
	LOOKUP_RESOLVE, /* by the configured resolvers */
	LOOKUP_FORWARD, /* by the resolver that the guest picked */
	LOOKUP_FIXED,	/* the gateway or a stand-in */
};

struct lookup_decision {
	struct decision decision;
	enum lookup_route route;
	struct addr fixed[2];
	size_t n_fixed;
};

/* `server` is where the guest aimed the query, or NULL for the gateway. */
struct lookup_decision policy_judge_lookup(const struct policy *policy,
					   const struct policy_site *site,
					   const struct hostname *name, const struct addr *server,
					   Protocol protocol);

/* The rebind check, for one address of an answer. */
struct decision policy_judge_answer(const struct policy *policy, const struct policy_site *site,
				    const struct hostname *name, const struct addr *addr);

/* Whether any rule or secret could need a pin of this name. */
bool policy_mentions(const struct policy *policy, const struct hostname *name);

struct request_question {
	struct endpoint to;
	bool tls;
	const struct hostname *sni; /* NULL or empty for none */
	struct reader authority;    /* Host or :authority, as written */
	bool pinned;		    /* the authority's name is pinned to the address */
	struct reader method;
	struct reader target; /* path and query, as written */
};

struct request_decision {
	struct decision decision; /* FORBID or INSPECT */
	const char *code;	  /* for a 403's body */
	bool by_rule;		  /* a request rule of the sandbox's own allowed it */
	AuditLevel audit;
	Injection *const *inject;
	size_t n_inject;
};

/* For a flow that policy_judge_flow let through: Host against SNI, CONNECT, request rules. */
struct request_decision policy_judge_request(const struct policy *policy,
					     const struct request_question *request);

/* The name in a Host or :authority; empty if that is an address. Returns 0 or -EINVAL. */
int policy_authority_name(struct reader authority, struct hostname *out);

/* Whether requests to this host and port may get a secret or an injection: secretd's to send. */
bool policy_needs_secretd(const struct policy *policy, const struct hostname *name,
			  const struct endpoint *to, bool tls);

/* Whether `outer` matches every name that `inner` does. */
bool host_pattern_covers(const HostPattern *outer, const HostPattern *inner);
bool host_pattern_matches(const HostPattern *pattern, const struct hostname *name);
bool host_patterns_match(HostPattern *const *patterns, size_t count, const struct hostname *name);

/* Each appends the rule or key that would lift this denial; nothing if none could. */
void policy_fix_flow(const struct policy_site *site, const struct flow_question *flow,
		     const struct decision *denial, struct buf *out);
void policy_fix_lookup(const struct hostname *name, const struct decision *denial, struct buf *out);
void policy_fix_answer(const struct policy_site *site, const struct hostname *name,
		       const struct addr *addr, struct buf *out);
void policy_fix_request(const struct request_question *request,
			const struct request_decision *denial, struct buf *out);
