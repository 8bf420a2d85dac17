/* Reads nothing from a client. One that does not read its answer is dropped. */
#include "policyd/clients.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "common/timer.h"
#include "policyd/audit.h"
#include "policyd/peers.h"
#include "policyd/pins.h"
#include "policyd/record.h"
#include "policyd/stop.h"
#include "policyd/trail.h"
#include "proto/control.pb-c.h"

#define CLIENTS_MAX 16
#define ROW_MAX 4096
/* How long an answer waits for the daemons' last records, and for its reader. */
#define SYNC_MS 1000
#define READER_MS 30000
#define FOLLOWER_BACKLOG_MAX (4 << 20)

struct client {
	LIST_ENTRY(client) link;
	struct policyd *policyd;
	struct ipc *channel;
	struct event *deadline;
	Query__Kind kind;
	bool follow, answered;
	uint64_t serial;
};

struct clients {
	LIST_HEAD(, client) all;
	size_t count;
	struct fields row;
};

struct clients *clients_new(void)
{
	return NEW(struct clients);
}

static void client_free(void *arg)
{
	struct client *client = arg;

	client->policyd->clients->count--;
	LIST_REMOVE(client, link);
	event_free(client->deadline);
	ipc_free(client->channel);
	free(client);
}

static void on_close(void *arg, UNUSED const char *why)
{
	client_free(arg);
}

static void send_json(const struct client *client, struct reader json)
{
	Row row = ROW__INIT;

	ipc_send_payload(client->channel, &row.base, json);
}

static struct fields *begin_row(const struct client *client)
{
	struct fields *row = &client->policyd->clients->row;

	fields_reset(row, ROW_MAX);
	return row;
}

static void send_row(const struct client *client)
{
	AUTO_BUF struct buf json = { 0 };

	fields_object(&client->policyd->clients->row, &json);
	send_json(client, buf_reader(&json));
}

static void list_flows(const struct client *client)
{
	static const char *const states[] = { [VERDICT_ALLOW] = "allow",
					      [VERDICT_INSPECT] = "inspect",
					      [VERDICT_PEEK] = "undecided" };
	int64_t now = now_ms();

	TABLE_FOREACH(node, grants_all(client->policyd)) {
		const struct grant *grant = grant_of(node);
		struct fields *row = begin_row(client);

		if (grant->asker != ROLE__NETD || grant->revoked)
			continue;
		fields_number(row, "id", grant->id);
		record_flow_fields(row, grant);
		fields_text(row, "state",
			    !grant->holders		     ? "connecting"
			    : grant->service != SERVICE_NONE ? "dns"
							     : states[grant->verdict]);
		fields_number(row, "age", (now - grant->opened) / 1000);
		send_row(client);
	}
}

static bool list_pin(struct pin *pin, void *arg)
{
	struct fields *row = begin_row(arg);

	fields_text(row, "name", pin->name.text);
	fields_text(row, "address", addr_text(&pin->addr).text);
	fields_number(row, "expires_in", MAX(pin->expires - now_ms(), 0) / 1000);
	send_row(arg);
	return true;
}

static void list_number(const struct client *client, const char *name, uint64_t value, bool gauge)
{
	struct fields *row = begin_row(client);

	fields_text(row, "name", name);
	fields_number(row, "value", value);
	fields_flag(row, "gauge", gauge);
	send_row(client);
}

static void list_stats(const struct client *client)
{
	const struct policyd *policyd = client->policyd;

	list_number(client, "flows", grants_flow_count(policyd), true);
	list_number(client, "pins", pins_count(policyd->pins), true);
	list_number(client, "generation", policyd->generation, true);
	TABLE_FOREACH(node, &audit_totals(policyd)->counters.table)
		list_number(client, tally_entry(node)->key, tally_entry(node)->count, false);
}

static void list_denials(const struct client *client)
{
	TABLE_FOREACH(node, &audit_totals(client->policyd)->denials.table) {
		struct fields *row = begin_row(client);

		buf_add_text(&row->text, tally_entry(node)->key);
		fields_number(row, "count", tally_entry(node)->count);
		send_row(client);
	}
}

static void list_learned(const struct client *client)
{
	TABLE_FOREACH(node, &audit_totals(client->policyd)->learned.table) {
		fields_text(begin_row(client), "rule", tally_entry(node)->key);
		send_row(client);
	}
}

static void list_log(const struct client *client)
{
	audit_unfold(client->policyd);
	for (struct reader lines = trail_recent(client->policyd->trail); lines.len;
	     reader_u8(&lines))
		send_json(client, reader_take(&lines, (const uint8_t *)rawmemchr(lines.data, '\n') -
							      lines.data));
}

static void finish(struct client *client, const char *error)
{
	Done done = DONE__INIT;

	done.error = (char *)error;
	client->answered = true;
	ipc_send(client->channel, &done.base);
	if (client->follow && !*error) {
		ipc_set_backlog_limit(client->channel, FOLLOWER_BACKLOG_MAX);
		event_del(client->deadline);
		return;
	}
	ipc_on_drained(client->channel, client_free);
	timer_arm(client->deadline, READER_MS);
}

static void answer(struct client *client)
{
	/* So that whoever has the answer finds the same records in the file and in syslog. */
	trail_flush(client->policyd->trail);
	if (client->kind == QUERY__KIND__FLOWS)
		list_flows(client);
	else if (client->kind == QUERY__KIND__PINS)
		pins_filter(client->policyd->pins, now_ms(), list_pin, client);
	else if (client->kind == QUERY__KIND__STATS)
		list_stats(client);
	else if (client->kind == QUERY__KIND__LOG)
		list_log(client);
	else if (client->kind == QUERY__KIND__DENIALS)
		list_denials(client);
	else if (client->kind == QUERY__KIND__LEARNED)
		list_learned(client);

	finish(client, "");
}

static void on_deadline(UNUSED int fd, UNUSED short what, void *arg)
{
	struct client *client = arg;

	if (client->answered)
		client_free(client);
	else
		answer(client);
}

void clients_on_synced(struct policyd *policyd)
{
	struct client *client;

	LIST_FOREACH(client, &policyd->clients->all, link)
		if (!client->answered && peers_synced(policyd, client->serial))
			answer(client);
	stop_on_synced(policyd);
}

void clients_publish(struct policyd *policyd, struct reader record)
{
	const struct client *client;

	LIST_FOREACH(client, &policyd->clients->all, link)
		if (client->answered && client->follow)
			send_json(client, record);
}

int clients_on_query(struct ipc_message *message)
{
	static const struct ipc_route no_routes[] = { { 0 } };
	const Query *query = message->body;
	struct policyd *policyd = message->arg;
	struct clients *clients = policyd->clients;

	if (message->fds[0] < 0 || clients->count >= 2 * CLIENTS_MAX)
		return 0;
	struct client *client = NEW(struct client);
	*client = (struct client){
		.policyd = policyd,
		.channel = ipc_new(policyd->daemon.base, fd_move(&message->fds[0]), ROLE__OPERATOR,
				   no_routes, on_close, client),
		.deadline = must(evtimer_new(policyd->daemon.base, on_deadline, client)),
		.kind = query->kind,
		.follow = query->follow && query->kind == QUERY__KIND__LOG,
	};
	LIST_INSERT_HEAD(&clients->all, client, link);
	if (++clients->count > CLIENTS_MAX) {
		finish(client, "too many queries are open");
	} else if ((unsigned)query->kind > QUERY__KIND__LEARNED) {
		finish(client, "the sandbox is too old for that query; see policyctl restart");
	} else {
		client->serial = peers_sync(policyd);
		timer_arm(client->deadline, SYNC_MS);
	}
	return 0;
}
