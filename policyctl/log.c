/* policyctl log: the recent audit records of one sandbox or of all, and those still to come. */
#include <poll.h>
#include <stdlib.h>

#include "common/buf.h"
#include "policyctl/output.h"
#include "policyctl/policyctl.h"
#include "policyctl/sandboxes.h"

#define RESCAN_MS 200

struct log {
	bool follow, denied, json;
	json_t *recent;	     /* NULL once they are printed */
	struct buf followed; /* struct client * */
	json_t *known;	     /* their names, as keys */
	int status;
};

static bool is_denial(const json_t *record)
{
	const char *verdict = json_string_value(json_object_get(record, "verdict"));

	return verdict && (!strcmp(verdict, "deny") || !strcmp(verdict, "forbid") ||
			   !strcmp(verdict, "block"));
}

static void print_record(const struct log *log, json_t *record)
{
	static const struct {
		const char *key;
		int width;
	} columns[] = { { "time", 0 }, { "sandbox", 0 }, { "event", 7 }, { "verdict", 7 } };
	static const char *const unshown[] = { "generation", "labels", "origin" };
	const json_t *value;
	const char *key;

	if (log->json) {
		output_json(record);
		return;
	}
	for (size_t i = 0; i < COUNT(columns); i++) {
		AUTO(free) char *cell = output_cell(json_object_get(record, columns[i].key));

		printf("%s%-*s", i ? " " : "", columns[i].width, cell);
		json_object_del(record, columns[i].key);
	}
	for (size_t i = 0; i < COUNT(unshown); i++)
		json_object_del(record, unshown[i]);
	json_object_foreach(record, key, value) {
		AUTO(free) char *cell = output_cell(value);
		AUTO(free) char *name = xstrdup(key);

		make_inert(name);
		printf(strchr(cell, ' ') ? " %s=\"%s\"" : " %s=%s", name, cell);
	}
	putchar('\n');
}

static void on_record(json_t *record, void *arg)
{
	const struct log *log = arg;

	if (log->denied && !is_denial(record))
		return;
	if (log->recent)
		json_array_append(log->recent, record);
	else
		print_record(log, record);
}

static void ask(const char *name, struct client **client, void *arg)
{
	struct log *log = arg;
	Query query = QUERY__INIT;

	if (!*client)
		return;
	query.kind = QUERY__KIND__LOG;
	query.follow = log->follow;
	(*client)->on_row = on_record;
	(*client)->row_arg = log;
	const char *error = client_try(*client, &query.base, NULL, 0);
	/* One that is found later may be starting or stopping, and is then asked again. */
	if (error && log->recent) {
		say("%s: %s", name, error);
		log->status = 1;
	} else if (!error && log->follow) {
		json_object_set_new(log->known, name, json_true());
		buf_add(&log->followed, client, sizeof(*client));
		*client = NULL;
	}
}

static void await_records(struct log *log, int timeout_ms)
{
	struct client **clients = (struct client **)log->followed.data;
	size_t count = log->followed.len / sizeof(*clients), kept = 0;
	AUTO(free) struct pollfd *watches = xcalloc(count + 1, sizeof(*watches));

	for (size_t i = 0; i < count; i++)
		watches[i] = (struct pollfd){ .fd = ipc_fd(clients[i]->ipc), .events = POLLIN };
	poll(watches, count, timeout_ms);
	for (size_t i = 0; i < count; i++) {
		if (watches[i].revents)
			ipc_wait(clients[i]->ipc, 0);
		if (!ipc_failed(clients[i]->ipc)) {
			clients[kept++] = clients[i];
			continue;
		}
		say("%s: its log has ended", clients[i]->name);
		json_object_del(log->known, clients[i]->name);
		client_free(clients[i]);
	}
	log->followed.len = kept * sizeof(*clients);
}

static void follow_one(struct log *log)
{
	while (log->followed.len && !fflush(stdout))
		await_records(log, -1);
}

static void follow_all(struct log *log)
{
	for (int64_t scanned = now_ms(); !fflush(stdout);) {
		await_records(log, RESCAN_MS);
		if (now_ms() - scanned < RESCAN_MS)
			continue;
		sandboxes_but(log->known, ask, log);
		scanned = now_ms();
	}
}

int log_main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "denied", no_argument, NULL, 'd' },
		{ "follow", no_argument, NULL, 'f' },
		{ "json", no_argument, NULL, 'j' },
		{ 0 },
	};
	json_auto_t *recent = json_array();
	json_auto_t *known = json_object();
	struct log log = { .recent = recent, .known = known };
	json_t *record;
	size_t i;

	for (int option; (option = next_option(argc, argv, "f", options)) != -1;)
		*(option == 'd' ? &log.denied : option == 'f' ? &log.follow : &log.json) = true;
	expect_operands(argc, 0, 1);
	sandboxes_named(argv[optind], ask, &log);

	output_sort(recent, "time");
	json_array_foreach(recent, i, record)
		print_record(&log, record);
	log.recent = NULL;
	if (log.follow)
		(argv[optind] ? follow_one : follow_all)(&log);
	buf_free(&log.followed);
	return log.status;
}
