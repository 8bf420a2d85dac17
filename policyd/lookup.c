/*
 * Distrusts dnsd. The host's resolv.conf is not watched, which would wake idle sandboxes: before
 * a name goes upstream the monitor is asked to read it again, once a second at most.
 */
#include "policyd/lookup.h"

#include <errno.h>

#include "policyd/audit.h"
#include "policyd/peers.h"
#include "policyd/pins.h"
#include "policyd/record.h"
#include "policyd/site.h"
#include "proto/supervise.pb-c.h"

#define PIN_GRACE_S 300
#define FIXED_TTL_S 3600
#define RESOLVERS_FRESH_MS 1000
#define HOST_RESOLVERS_MAX 8
#define HELD_MAX 65536

struct lookups {
	struct endpoint host[HOST_RESOLVERS_MAX];
	size_t n_host;
	Endpoint wire[HOST_RESOLVERS_MAX];
	Endpoint *wire_list[HOST_RESOLVERS_MAX];
	int64_t fresh_until;
	bool asking;
	struct buf held; /* tickets of allowed lookups, waiting for the monitor's answer */
};

struct lookups *lookups_new(void)
{
	return NEW(struct lookups);
}

DnsdConfig lookups_config(const struct policyd *policyd)
{
	const DnsSettings *dns = policy_settings(policyd->policy)->dns;
	DnsdConfig config = DNSD_CONFIG__INIT;

	config.generation = policyd->generation;
	config.n_resolvers = dns->n_nameservers ? dns->n_nameservers : policyd->lookups->n_host;
	config.resolvers = dns->n_nameservers ? dns->nameservers : policyd->lookups->wire_list;
	config.timeout_ms = dns->query_timeout_ms;
	config.ipv4 = policyd->sandbox->interface->guest4.len > 0;
	config.ipv6 = policyd->sandbox->interface->guest6.len > 0;
	return config;
}

bool lookups_use_resolver(const struct policyd *policyd, const struct endpoint *resolver)
{
	DnsdConfig config = lookups_config(policyd);
	struct endpoint each;

	for (size_t i = 0; i < config.n_resolvers; i++)
		if (!endpoint_from_wire(config.resolvers[i]->address, config.resolvers[i]->port,
					&each) &&
		    endpoint_equal(&each, resolver))
			return true;
	return false;
}

static void send_verdict(struct policyd *policyd, uint64_t ticket, LookupVerdict__Action action,
			 const struct addr *addrs, size_t n_addrs)
{
	LookupVerdict verdict = LOOKUP_VERDICT__INIT;
	ProtobufCBinaryData wire[2];

	for (size_t i = 0; i < n_addrs; i++)
		wire[i] = addr_to_wire(&addrs[i]);
	verdict.ticket = ticket;
	verdict.action = action;
	verdict.addresses = wire;
	verdict.n_addresses = n_addrs;
	ipc_send(peer_channel(policyd, ROLE__DNSD), &verdict.base);
}

static void let_resolve(struct policyd *policyd, uint64_t ticket)
{
	struct lookups *lookups = policyd->lookups;
	NeedResolvers request = NEED_RESOLVERS__INIT;

	if (policy_settings(policyd->policy)->dns->n_nameservers ||
	    now_ms() < lookups->fresh_until || lookups->held.len >= HELD_MAX * sizeof(ticket)) {
		send_verdict(policyd, ticket, LOOKUP_VERDICT__ACTION__RESOLVE, NULL, 0);
		return;
	}
	buf_add(&lookups->held, &ticket, sizeof(ticket));
	if (!lookups->asking)
		ipc_send(policyd->daemon.monitor, &request.base);
	lookups->asking = true;
}

/* Returns whether the list changed. */
static bool take_resolvers(struct lookups *lookups, const Resolvers *list)
{
	struct endpoint host[HOST_RESOLVERS_MAX] = { 0 };
	size_t count = 0;

	for (size_t i = 0; i < list->n_resolvers && count < COUNT(host); i++)
		count += !endpoint_from_wire(list->resolvers[i]->address, list->resolvers[i]->port,
					     &host[count]);
	if (count == lookups->n_host && memcmp(host, lookups->host, sizeof(host)) == 0)
		return false;
	memcpy(lookups->host, host, sizeof(host));
	lookups->n_host = count;
	for (size_t i = 0; i < count; i++) {
		endpoint__init(&lookups->wire[i]);
		lookups->wire[i].address = addr_to_wire(&lookups->host[i].addr);
		lookups->wire[i].port = host[i].port;
		lookups->wire_list[i] = &lookups->wire[i];
	}
	return true;
}

int lookup_on_resolvers(struct ipc_message *message)
{
	struct policyd *policyd = message->arg;
	struct lookups *lookups = policyd->lookups;
	const uint64_t *tickets = (const uint64_t *)lookups->held.data;

	if (take_resolvers(lookups, message->body))
		peer_configure(policyd, ROLE__DNSD);
	for (size_t i = 0; i < lookups->held.len / sizeof(*tickets); i++)
		send_verdict(policyd, tickets[i], LOOKUP_VERDICT__ACTION__RESOLVE, NULL, 0);
	buf_free(&lookups->held);
	lookups->asking = false;
	lookups->fresh_until = now_ms() + RESOLVERS_FRESH_MS;
	return 0;
}

void lookups_forget(struct policyd *policyd, Role role)
{
	if (role == ROLE__DNSD)
		buf_free(&policyd->lookups->held);
}

static struct fields *begin_record(struct policyd *policyd, const struct decision *decision,
				   const struct hostname *name, uint32_t type)
{
	struct fields *fields = audit_begin_decision(policyd, "dns", decision);

	fields_text(fields, "name", name->text);
	fields_number(fields, "type", type);
	if (decision->verdict != VERDICT_DENY)
		record_learned_lookup(policyd, name);
	return fields;
}

static void end_denial(struct policyd *policyd, const struct hostname *name, struct buf *fix)
{
	AUTO(free) char *target = xasprintf("dns:%s", name->len ? name->text : "(no host name)");

	audit_denial(policyd, target, buf_text(fix));
	audit_end_folded(policyd, 0);
}

static void record_refused_name(struct policyd *policyd, const struct decision *decision,
				const struct hostname *name, uint32_t type)
{
	AUTO_BUF struct buf fix = { 0 };

	begin_record(policyd, decision, name, type);
	if (name->len)
		policy_fix_lookup(name, decision, &fix);
	end_denial(policyd, name, &fix);
}

static void add_addresses(struct fields *fields, const struct addr *addrs, size_t count)
{
	AUTO_BUF struct buf list = { 0 };

	for (size_t i = 0; i < count; i++)
		buf_printf(&list, "%c\"%s\"", i ? ',' : '[', addr_text(&addrs[i]).text);
	if (!count)
		return;
	buf_add_text(&list, "]");
	fields_json(fields, "addresses", buf_reader(&list));
}

/* dnsd gives an answer for `ttl` seconds, and the guest may use it as long again, or 300 s. */
static int pin_all(struct policyd *policyd, const struct hostname *name, const struct addr *addrs,
		   size_t count, int64_t ttl, bool fixed)
{
	int64_t now = now_ms();
	struct pin pin = { .name = *name,
			   .expires = now + 1000 * (ttl + MAX(ttl, PIN_GRACE_S) + 1),
			   .needed = fixed || policy_mentions(policyd->policy, name),
			   .fixed = fixed };

	for (size_t i = 0; i < count; i++) {
		pin.addr = addrs[i];
		if (pins_add(policyd->pins, &pin, now) && pin.needed)
			return -ENOBUFS;
	}
	return 0;
}

static struct decision pins_are_full(void)
{
	_Static_assert(PINS_MAX == 65536, "the reason below");
	return (struct decision){ .verdict = VERDICT_DENY,
				  .obstacle = OBSTACLE_FIXED,
				  .rule = "built-in",
				  .reason = "pins exceed the maximum: got 65537, max 65536" };
}

static struct lookup_decision judge(struct policyd *policyd, const struct hostname *name,
				    const struct addr *server, Protocol protocol)
{
	if (!name->len)
		return (struct lookup_decision){ .decision = { .verdict = VERDICT_DENY,
							       .rule = "built-in",
							       .reason = "not a host name" } };
	return policy_judge_lookup(policyd->policy, site_now(policyd), name, server, protocol);
}

int lookup_on_check(struct ipc_message *message)
{
	const CheckLookup *check = message->body;
	struct policyd *policyd = message->arg;
	struct hostname name;
	struct addr server;

	if (hostname_from_wire(check->name, &name) || addr_from_wire(check->server, &server) ||
	    (unsigned)check->protocol > PROTOCOL__UDP)
		return -EBADMSG;
	bool picked =
		!addr_equal(&server, &(struct addr){ 0 }) && !site_is_gateway(policyd, &server);
	struct lookup_decision lookup =
		judge(policyd, &name, picked ? &server : NULL, check->protocol);
	if (lookup.decision.verdict != VERDICT_DENY && lookup.route == LOOKUP_FIXED &&
	    pin_all(policyd, &name, lookup.fixed, lookup.n_fixed, FIXED_TTL_S, true))
		lookup.decision = pins_are_full();

	if (lookup.decision.verdict == VERDICT_DENY) {
		record_refused_name(policyd, &lookup.decision, &name, check->type);
		send_verdict(policyd, check->ticket, LOOKUP_VERDICT__ACTION__REFUSE, NULL, 0);
	} else if (lookup.route == LOOKUP_RESOLVE) {
		let_resolve(policyd, check->ticket);
	} else {
		bool fixed = lookup.route == LOOKUP_FIXED;
		struct fields *fields = begin_record(policyd, &lookup.decision, &name, check->type);

		if (!fixed)
			fields_text(fields, "resolver", addr_text(&server).text);
		add_addresses(fields, lookup.fixed, lookup.n_fixed);
		audit_end(policyd, 0);
		send_verdict(policyd, check->ticket,
			     fixed ? LOOKUP_VERDICT__ACTION__FIXED
				   : LOOKUP_VERDICT__ACTION__FORWARD,
			     lookup.fixed, lookup.n_fixed);
	}
	return 0;
}

/* The rebind check: one bad address refuses the whole answer. */
static bool addresses_pass(struct policyd *policyd, const struct hostname *name, uint32_t type,
			   const struct addr *addrs, size_t count)
{
	const struct policy_site *site = site_now(policyd);
	AUTO_BUF struct buf fix = { 0 };

	for (size_t i = 0; i < count; i++) {
		struct decision decision =
			policy_judge_answer(policyd->policy, site, name, &addrs[i]);

		if (decision.verdict != VERDICT_DENY)
			continue;
		add_addresses(begin_record(policyd, &decision, name, type), &addrs[i], 1);
		policy_fix_answer(site, name, &addrs[i], &fix);
		end_denial(policyd, name, &fix);
		return false;
	}
	return true;
}

static bool admit_answer(struct policyd *policyd, const ReportAnswer *answer,
			 const struct hostname *name, const struct addr *addrs)
{
	struct lookup_decision lookup = judge(policyd, name, NULL, PROTOCOL__UDP);

	if (lookup.decision.verdict != VERDICT_DENY) {
		if (lookup.route != LOOKUP_RESOLVE ||
		    !addresses_pass(policyd, name, answer->type, addrs, answer->n_addresses))
			return false;
		if (pin_all(policyd, name, addrs, answer->n_addresses, answer->ttl, false))
			lookup.decision = pins_are_full();
	}
	if (lookup.decision.verdict == VERDICT_DENY) {
		record_refused_name(policyd, &lookup.decision, name, answer->type);
		return false;
	}
	struct fields *fields = begin_record(policyd, &lookup.decision, name, answer->type);
	fields_number(fields, "rcode", answer->rcode);
	add_addresses(fields, addrs, answer->n_addresses);
	audit_end(policyd, 0);
	return true;
}

int lookup_on_answer(struct ipc_message *message)
{
	const ReportAnswer *answer = message->body;
	AUTO(free) struct addr *addrs = xcalloc(answer->n_addresses, sizeof(*addrs));
	AnswerVerdict verdict = ANSWER_VERDICT__INIT;
	struct hostname name;

	if (hostname_from_wire(answer->name, &name))
		return -EBADMSG;
	for (size_t i = 0; i < answer->n_addresses; i++)
		if (addr_from_wire(answer->addresses[i], &addrs[i]))
			return -EBADMSG;
	verdict.ticket = answer->ticket;
	verdict.allowed = admit_answer(message->arg, answer, &name, addrs);
	ipc_send(message->channel, &verdict.base);
	return 0;
}

int lookup_on_cached(struct ipc_message *message)
{
	const CachedLookup *cached = message->body;
	struct policyd *policyd = message->arg;
	struct hostname name;

	if (hostname_from_wire(cached->name, &name))
		return -EBADMSG;
	struct decision decision = judge(policyd, &name, NULL, PROTOCOL__UDP).decision;
	/* It was answered under the policy before this one. */
	if (decision.verdict == VERDICT_DENY)
		decision = (struct decision){ .verdict = VERDICT_ALLOW };
	struct fields *fields = begin_record(policyd, &decision, &name, cached->type);
	fields_flag(fields, "cached", true);
	if (cached->count > 1) {
		fields_number(fields, "count", cached->count);
		audit_count(policyd, "dns", "allow", cached->count - 1);
	}
	audit_end(policyd, 0);
	return 0;
}

struct review {
	const struct policy *policy;
	const struct policy_site *site;
};

static bool keep_pin(struct pin *pin, void *arg)
{
	const struct review *review = arg;

	if (pin->fixed)
		return true;
	pin->needed = policy_mentions(review->policy, &pin->name);
	return policy_judge_answer(review->policy, review->site, &pin->name, &pin->addr).verdict !=
	       VERDICT_DENY;
}

void lookups_judge_again(struct policyd *policyd)
{
	struct review review = { policyd->policy, site_now(policyd) };

	pins_filter(policyd->pins, now_ms(), keep_pin, &review);
}
