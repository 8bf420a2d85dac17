/*
 * Takes each query through its stages. No name goes to a resolver before policyd's first verdict,
 * and no configured resolver's address goes to the guest before its second. Distrusts the guest.
 */
#include "dnsd/lookup.h"

#include <errno.h>
#include <stdlib.h>

#include "common/arena.h"
#include "common/timer.h"
#include "dnsd/forward.h"
#include "dnsd/report.h"
#include "dnsd/resolver.h"
#include "proto/dns.pb-c.h"

/* For answers that no resolver gave. It is well inside the shortest pin. */
#define OWN_TTL 60

enum stage {
	STAGE_CHECKING,
	STAGE_ASKING,
	STAGE_REPORTING
};

struct lookup {
	struct table_node node;
	uint64_t ticket;
	struct dnsd *dnsd;
	enum stage stage;
	struct asker asker;
	struct query query;
	struct buf message; /* as the guest sent it */
	struct event *deadline;
	struct resolution *resolution;
	struct forward *forward;
	struct answer answer;
	int64_t reported_ms;
};

static Protocol protocol_of(const struct asker *asker)
{
	return asker->stream ? PROTOCOL__TCP : PROTOCOL__UDP;
}

static struct cache_key key_of(const struct asker *asker, const struct query *query)
{
	return (struct cache_key){ protocol_of(asker), asker->server, query->question };
}

static void reply(struct dnsd *dnsd, const struct asker *asker, const struct query *query,
		  const struct answer *answer, uint32_t ttl)
{
	query_reply(query, answer, ttl, asker->stream ? NS_MAXMSG : query->udp_max, &dnsd->reply);
	asker->reply(dnsd, asker, buf_reader(&dnsd->reply));
	buf_consume(&dnsd->reply, dnsd->reply.len);
}

static void stop_asking(struct lookup *lookup)
{
	resolution_free(MOVE(lookup->resolution));
	forward_free(MOVE(lookup->forward));
}

static void lookup_free(struct lookup *lookup)
{
	table_remove(&lookup->dnsd->lookups, &lookup->node);
	stop_asking(lookup);
	event_free(lookup->deadline);
	answer_free(&lookup->answer);
	buf_free(&lookup->message);
	free(lookup);
}

static void finish(struct lookup *lookup, const struct answer *answer)
{
	reply(lookup->dnsd, &lookup->asker, &lookup->query, answer, answer->ttl);
	lookup_free(lookup);
}

static void fail(struct lookup *lookup, ns_rcode rcode)
{
	finish(lookup, &(struct answer){ .rcode = rcode });
}

static void check(struct lookup *lookup)
{
	CheckLookup message = CHECK_LOOKUP__INIT;

	lookup->stage = STAGE_CHECKING;
	message.ticket = lookup->ticket;
	message.name = lookup->query.question.name.text;
	message.type = lookup->query.question.type;
	message.server = addr_to_wire(&lookup->asker.server);
	message.protocol = protocol_of(&lookup->asker);
	ipc_send(lookup->dnsd->daemon.policyd, &message.base);
}

static void report(void *arg, struct answer *answer)
{
	struct lookup *lookup = arg;
	AUTO_ARENA struct arena arena = { 0 };
	AUTO_BUF struct buf addrs = { 0 };
	ReportAnswer message = REPORT_ANSWER__INIT;

	lookup->answer = *answer;
	*answer = (struct answer){ 0 };
	stop_asking(lookup);
	lookup->stage = STAGE_REPORTING;
	lookup->reported_ms = now_ms();
	if (lookup->answer.rcode == ns_r_servfail)
		report_tally(lookup->dnsd, TALLY_FAILURE);

	answer_addresses(&lookup->answer, &addrs);
	message.n_addresses = addrs.len / sizeof(struct addr);
	message.addresses =
		arena_alloc(&arena, (message.n_addresses + 1) * sizeof(*message.addresses));
	for (size_t i = 0; i < message.n_addresses; i++)
		message.addresses[i] = addr_to_wire((const struct addr *)addrs.data + i);
	message.ticket = lookup->ticket;
	message.name = lookup->query.question.name.text;
	message.type = lookup->query.question.type;
	message.rcode = lookup->answer.rcode;
	message.ttl = lookup->answer.ttl;
	ipc_send(lookup->dnsd->daemon.policyd, &message.base);
}

/* The guest does not wait for policyd to hear of this. */
static void on_deadline(UNUSED int fd, UNUSED short what, void *arg)
{
	struct lookup *lookup = arg;

	report_tally(lookup->dnsd, TALLY_TIMEOUT);
	if (lookup->resolution)
		report(lookup, &(struct answer){ .rcode = ns_r_servfail });
	fail(lookup, ns_r_servfail);
}

/* Whether the answer is known without asking any resolver. */
static bool answer_alone(const struct lookup *lookup, struct answer *out)
{
	uint16_t type = lookup->query.question.type;

	/* ANY, zone transfers and the like would bring records of every type (RFC 6895, 3.1). */
	if (type == ns_t_invalid || type == ns_t_opt || (type >= 128 && type <= ns_t_any))
		out->rcode = ns_r_notimpl;
	else if ((type == ns_t_a && !lookup->dnsd->ipv4) ||
		 (type == ns_t_aaaa && !lookup->dnsd->ipv6))
		out->ttl = OWN_TTL;
	else
		return false;
	return true;
}

static void on_forwarded(void *arg, struct reader message)
{
	struct lookup *lookup = arg;
	const struct question *question = &lookup->query.question;

	if (!message.len) {
		fail(lookup, ns_r_servfail);
	} else if (question->type == TYPE_SVCB || question->type == TYPE_HTTPS) {
		answer_parse(message, question, &lookup->answer);
		finish(lookup, &lookup->answer);
	} else {
		lookup->asker.reply(lookup->dnsd, &lookup->asker, message);
		lookup_free(lookup);
	}
}

static void forward(struct lookup *lookup)
{
	if (answer_alone(lookup, &lookup->answer)) {
		finish(lookup, &lookup->answer);
		return;
	}
	lookup->forward = forward_new(lookup->dnsd->daemon.base, protocol_of(&lookup->asker),
				      &lookup->asker.server, buf_reader(&lookup->message),
				      on_forwarded, lookup);
	if (!lookup->forward)
		fail(lookup, ns_r_servfail);
}

static void resolve(struct lookup *lookup)
{
	struct answer answer = { 0 };

	if (answer_alone(lookup, &answer))
		report(lookup, &answer);
	else
		lookup->resolution = resolution_new(lookup->dnsd->resolvers,
						    &lookup->query.question, report, lookup);
}

static int answer_fixed(struct lookup *lookup, const LookupVerdict *verdict)
{
	bool alone = answer_alone(lookup, &lookup->answer);

	for (size_t i = 0; !alone && i < verdict->n_addresses; i++) {
		struct addr addr;

		if (addr_from_wire(verdict->addresses[i], &addr))
			return -EBADMSG;
		answer_add_address(&lookup->answer, lookup->query.question.type, &addr);
	}
	lookup->answer.ttl = OWN_TTL;
	finish(lookup, &lookup->answer);
	return 0;
}

/* NULL if the lookup has ended or was restarted meanwhile. */
static struct lookup *waiting_for(const struct dnsd *dnsd, uint64_t ticket, enum stage stage)
{
	struct lookup *lookup =
		TABLE_FIND(&dnsd->lookups, &ticket, sizeof(ticket), struct lookup, node);

	return lookup && lookup->stage == stage ? lookup : NULL;
}

int lookup_on_verdict(struct ipc_message *message)
{
	const LookupVerdict *verdict = message->body;
	struct lookup *lookup = waiting_for(message->arg, verdict->ticket, STAGE_CHECKING);

	if (!lookup)
		return 0;
	lookup->stage = STAGE_ASKING;
	if (verdict->action == LOOKUP_VERDICT__ACTION__FIXED)
		return answer_fixed(lookup, verdict);
	if (verdict->action == LOOKUP_VERDICT__ACTION__RESOLVE)
		resolve(lookup);
	else if (verdict->action == LOOKUP_VERDICT__ACTION__FORWARD)
		forward(lookup);
	else
		fail(lookup, ns_r_nxdomain);
	return 0;
}

int lookup_on_answer_verdict(struct ipc_message *message)
{
	const AnswerVerdict *verdict = message->body;
	struct dnsd *dnsd = message->arg;
	struct lookup *lookup = waiting_for(dnsd, verdict->ticket, STAGE_REPORTING);

	if (!lookup)
		return 0;
	if (!verdict->allowed) {
		fail(lookup, ns_r_nxdomain);
		return 0;
	}
	struct cache_key key = key_of(&lookup->asker, &lookup->query);
	reply(dnsd, &lookup->asker, &lookup->query, &lookup->answer, lookup->answer.ttl);
	cache_put(&dnsd->cache, &key, &lookup->answer, lookup->reported_ms);
	lookup_free(lookup);
	return 0;
}

static void lookup_new(struct dnsd *dnsd, const struct asker *asker, const struct query *query,
		       struct reader message)
{
	struct lookup *lookup = NEW(struct lookup);

	lookup->dnsd = dnsd;
	lookup->ticket = ++dnsd->last_ticket;
	lookup->asker = *asker;
	lookup->query = *query;
	buf_add(&lookup->message, message.data, message.len);
	lookup->deadline = must(evtimer_new(dnsd->daemon.base, on_deadline, lookup));
	/* With every resolver down, libunbound would take a quarter of a minute to say so. */
	timer_arm(lookup->deadline, dnsd->timeout_ms);
	table_add(&dnsd->lookups, &lookup->node, &lookup->ticket, sizeof(lookup->ticket));
	check(lookup);
}

static bool answer_from_cache(struct dnsd *dnsd, const struct asker *asker,
			      const struct query *query)
{
	struct cache_key key = key_of(asker, query);
	uint32_t ttl;
	const struct answer *answer = cache_get(&dnsd->cache, &key, now_ms(), &ttl);

	if (!answer)
		return false;
	reply(dnsd, asker, query, answer, ttl);
	report_soon(dnsd);
	return true;
}

int lookup_start(struct dnsd *dnsd, const struct asker *asker, struct reader message)
{
	struct query query;

	/* The audit trail is behind, and a guest that outruns it waits. */
	if (ipc_backlog(dnsd->daemon.policyd) > DNSD_BACKLOG_MAX) {
		dnsd->held = true;
		ipc_pause(dnsd->netd, true);
	}
	if (query_parse(message, &query)) {
		report_tally(dnsd, TALLY_MALFORMED);
		return -EBADMSG;
	}
	if (query.unsupported) {
		reply(dnsd, asker, &query, &(struct answer){ .rcode = query.unsupported }, 0);
		return 0;
	}
	if (answer_from_cache(dnsd, asker, &query))
		return 0;
	if (dnsd->lookups.count < LOOKUP_PENDING_MAX) {
		lookup_new(dnsd, asker, &query, message);
		return 0;
	}
	report_tally(dnsd, TALLY_OVERFLOW);
	reply(dnsd, asker, &query, &(struct answer){ .rcode = ns_r_servfail }, 0);
	return 0;
}

void lookup_cancel(struct dnsd *dnsd, const struct stream *stream)
{
	TABLE_FOREACH(node, &dnsd->lookups) {
		struct lookup *lookup = CONTAINER_OF(node, struct lookup, node);

		if (lookup->asker.stream == stream)
			lookup_free(lookup);
	}
}

/* policyd answers in order, so the verdict on a dropped report comes before the new one. */
void lookup_restart_all(struct dnsd *dnsd)
{
	TABLE_FOREACH(node, &dnsd->lookups) {
		struct lookup *lookup = CONTAINER_OF(node, struct lookup, node);

		if (lookup->stage == STAGE_CHECKING)
			continue;
		stop_asking(lookup);
		answer_free(&lookup->answer);
		check(lookup);
	}
}
