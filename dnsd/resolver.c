/*
 * Asks the configured resolvers, and fails over between them. libunbound would pick among them at
 * random, where a host lists them by preference, so each has a context of its own, made on need.
 */
#include "dnsd/resolver.h"

#include <stdio.h>
#include <stdlib.h>
#include <unbound-event.h>
#include <unbound.h>

#include "common/timer.h"

/* How long a resolver has to itself before the next is asked too. */
#define HEAD_START_MAX_MS 1000
/* How long one that stayed silent while a later one answered is asked last. */
#define SHUN_MS 30000
#define RETRY_WAIT_MAX_MS 3000
#define TRIES_MAX 8
/* One for each lookup that can be under way. Each costs a kilobyte from the start. */
#define SOCKETS_MAX 512

#define TEXT_OF(number) TEXT_OF_EXPANDED(number)
#define TEXT_OF_EXPANDED(number) #number

struct resolver {
	struct endpoint endpoint;
	struct ub_ctx *context;
	unsigned queries;
	int64_t shunned_until;
};

struct resolvers {
	struct event_base *base;
	uint32_t timeout_ms;
	size_t count;
	struct resolver list[];
};

/* Lasts until libunbound calls back, because it goes on with a cancelled query anyway. */
struct attempt {
	struct resolver *resolver;
	struct resolution *resolution; /* NULL once abandoned */
};

struct resolution {
	struct resolvers *resolvers;
	struct question question;
	resolution_fn *done;
	void *arg;
	struct event *step;
	struct answer answer;
	bool answered;
	struct turn {
		bool taken;
		int64_t at_ms;
		struct attempt *attempt; /* while outstanding */
	} turns[];			 /* one for each resolver */
};

static const char *const options[][2] = {
	{ "module-config:", "iterator" },
	{ "qname-minimisation:", "no" },
	{ "rrset-roundrobin:", "no" },
	{ "max-query-restarts:", TEXT_OF(ANSWER_CHAIN_MAX) },
	/* It would answer these zones itself, and this interface ignores "nodefault". */
	{ "unblock-lan-zones:", "yes" },
	{ "local-zone:", "test. transparent" },
	{ "local-zone:", "home.arpa. transparent" },
	{ "local-zone:", "invalid. transparent" },
	{ "local-zone:", "onion. transparent" },
	/* By default 16 unanswered names would hold up all others. */
	{ "outgoing-range:", TEXT_OF(SOCKETS_MAX) },
	{ "outgoing-num-tcp:", "8" },
	/* It needs a port for each query, but none is bound, and listing them all takes memory. */
	{ "outgoing-port-avoid:", "0-63487" },
	/*
	 * Each unanswered name doubles the resolver's recorded delay, until good names fail too.
	 * A record that lasts a second cannot grow that far.
	 */
	{ "infra-host-ttl:", "1" },
	/* Finished answers are in cache.c. */
	{ "msg-cache-size:", "0" },
	{ "rrset-cache-size:", "0" },
};

static void set_option(struct ub_ctx *context, const char *name, const char *value)
{
	if (ub_ctx_set_option(context, name, value))
		die("libunbound refuses the option %s %s", name, value);
}

static void set_number(struct ub_ctx *context, const char *name, unsigned value)
{
	AUTO(free) char *text = xasprintf("%u", value);

	set_option(context, name, text);
}

static struct ub_ctx *context_new(const struct resolvers *resolvers, const struct endpoint *to)
{
	struct ub_ctx *context = must(ub_ctx_create_event(resolvers->base));
	AUTO(free) char *address = xasprintf("%s@%u", addr_text(&to->addr).text, to->port);
	/* A retry closes the socket of the try before, so a hasty one would lose slow answers. */
	unsigned wait_ms = MIN(resolvers->timeout_ms / 3 + 1, RETRY_WAIT_MAX_MS);

	ub_ctx_debugout(context, NULL);
	for (size_t i = 0; i < COUNT(options); i++)
		set_option(context, options[i][0], options[i][1]);
	set_option(context, addr_is_ipv4(&to->addr) ? "do-ip6:" : "do-ip4:", "no");
	set_number(context, "infra-cache-min-rtt:", wait_ms);
	set_number(context,
		   "outbound-msg-retry:", MIN(MAX(resolvers->timeout_ms / wait_ms, 2), TRIES_MAX));
	if (ub_ctx_set_fwd(context, address))
		die("libunbound refuses the resolver %s", address);
	return context;
}

struct resolvers *resolvers_new(struct event_base *base, const struct endpoint *endpoints,
				size_t count, uint32_t timeout_ms)
{
	struct resolvers *resolvers =
		xcalloc(1, sizeof(*resolvers) + count * sizeof(resolvers->list[0]));

	resolvers->base = base;
	resolvers->timeout_ms = timeout_ms;
	resolvers->count = count;
	for (size_t i = 0; i < count; i++)
		resolvers->list[i].endpoint = endpoints[i];
	return resolvers;
}

void resolvers_free(struct resolvers *resolvers)
{
	/* Deleting a context calls back for each of its queries. */
	for (size_t i = 0; resolvers && i < resolvers->count; i++)
		ub_ctx_delete(resolvers->list[i].context);
	free(resolvers);
}

bool resolvers_match(const struct resolvers *resolvers, const struct endpoint *endpoints,
		     size_t count, uint32_t timeout_ms)
{
	if (!resolvers || resolvers->count != count || resolvers->timeout_ms != timeout_ms)
		return false;
	for (size_t i = 0; i < count; i++)
		if (!endpoint_equal(&resolvers->list[i].endpoint, &endpoints[i]))
			return false;
	return true;
}

static void shun_the_silent(struct resolution *resolution, const struct turn *winner)
{
	for (size_t i = 0; i < resolution->resolvers->count; i++) {
		const struct turn *turn = &resolution->turns[i];

		if (turn->attempt && turn->at_ms < winner->at_ms)
			turn->attempt->resolver->shunned_until = now_ms() + SHUN_MS;
	}
}

/* May run before ub_resolve_event returns, so whatever follows is left to the loop. */
static void on_result(void *arg, int rcode, void *packet, int len, UNUSED int security,
		      UNUSED char *why_bogus, UNUSED int rate_limited)
{
	AUTO(free) struct attempt *attempt = arg;
	struct resolution *resolution = attempt->resolution;

	attempt->resolver->queries--;
	if (!resolution)
		return;
	struct turn *turn = &resolution->turns[attempt->resolver - resolution->resolvers->list];
	struct answer *answer = &resolution->answer;

	turn->attempt = NULL;
	event_active(resolution->step, EV_TIMEOUT, 0);
	/* With an rcode, the packet and its length are garbage. */
	if (rcode || resolution->answered)
		return;
	answer_free(answer);
	answer_parse(reader_of(packet, len), &resolution->question, answer);
	resolution->answered = answer->rcode == ns_r_noerror || answer->rcode == ns_r_nxdomain;
	if (resolution->answered)
		shun_the_silent(resolution, turn);
}

static void ask(struct resolution *resolution, size_t index)
{
	struct resolver *resolver = &resolution->resolvers->list[index];
	struct attempt *attempt = NEW(struct attempt);

	*attempt = (struct attempt){ resolver, resolution };
	resolution->turns[index] = (struct turn){ true, now_ms(), attempt };
	if (!resolver->context)
		resolver->context = context_new(resolution->resolvers, &resolver->endpoint);
	if (resolver->queries++ >= RESOLVER_QUERIES_MAX ||
	    ub_resolve_event(resolver->context, resolution->question.name.text,
			     resolution->question.type, ns_c_in, attempt, on_result, NULL))
		on_result(attempt, ns_r_servfail, NULL, 0, 0, NULL, 0);
}

/* The first resolver not yet asked, shunned ones last; or their count. */
static size_t next_turn(const struct resolution *resolution)
{
	const struct resolvers *resolvers = resolution->resolvers;
	size_t shunned = resolvers->count;
	int64_t now = now_ms();

	for (size_t i = 0; i < resolvers->count; i++) {
		if (resolution->turns[i].taken)
			continue;
		if (resolvers->list[i].shunned_until <= now)
			return i;
		shunned = MIN(shunned, i);
	}
	return shunned;
}

static bool is_waiting(const struct resolution *resolution)
{
	for (size_t i = 0; i < resolution->resolvers->count; i++)
		if (resolution->turns[i].attempt)
			return true;
	return false;
}

/* Runs at the start, after each result, and when a resolver's head start is over. */
static void on_step(UNUSED int fd, UNUSED short what, void *arg)
{
	struct resolution *resolution = arg;
	const struct resolvers *resolvers = resolution->resolvers;
	size_t next = next_turn(resolution);

	if (resolution->answered) {
		resolution->done(resolution->arg, &resolution->answer);
	} else if (next < resolvers->count) {
		timer_arm(resolution->step,
			  MIN(resolvers->timeout_ms / (resolvers->count + 2), HEAD_START_MAX_MS));
		ask(resolution, next);
	} else if (!is_waiting(resolution)) {
		resolution->done(resolution->arg, &(struct answer){ .rcode = ns_r_servfail });
	}
}

struct resolution *resolution_new(struct resolvers *resolvers, const struct question *question,
				  resolution_fn *done, void *arg)
{
	struct resolution *resolution =
		xcalloc(1, sizeof(*resolution) + resolvers->count * sizeof(resolution->turns[0]));

	resolution->resolvers = resolvers;
	resolution->question = *question;
	resolution->done = done;
	resolution->arg = arg;
	resolution->step = must(evtimer_new(resolvers->base, on_step, resolution));
	event_active(resolution->step, EV_TIMEOUT, 0);
	return resolution;
}

void resolution_free(struct resolution *resolution)
{
	if (!resolution)
		return;
	for (size_t i = 0; i < resolution->resolvers->count; i++)
		if (resolution->turns[i].attempt)
			resolution->turns[i].attempt->resolution = NULL;
	event_free(resolution->step);
	answer_free(&resolution->answer);
	free(resolution);
}
