#include "policyd/audit.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

#include "common/timer.h"
#include "policyd/clients.h"
#include "policyd/trail.h"

#define FOLD_MS 5000
#define FOLDS_MAX 512
#define COUNTERS_MAX 512
#define DENIALS_MAX 1024
#define LEARNED_MAX 100000
/* For the members that emit() puts round a record, but for the sandbox's name and labels. */
#define FRAME_MAX 160

struct audit {
	struct audit_totals totals;
	uint64_t next_id;
	struct buf identity; /* the members "sandbox" and "labels" */

	const char *event;
	struct fields fields;
	struct buf line;
	time_t second;
	char second_text[sizeof("{\"time\":\"2000-01-01T00:00:00.")];

	struct tally folds; /* by members; each note is the id of the latest repeat */
	struct event *unfold;
};

const char *protocol_name(Protocol protocol)
{
	return protocol == PROTOCOL__TCP ? "tcp" : protocol == PROTOCOL__UDP ? "udp" : "icmp";
}

static void add_digits(struct buf *line, uint64_t value, unsigned base, size_t width)
{
	uint8_t *out = buf_reserve(line, width);

	line->len += width;
	for (; width--; value /= base)
		out[width] = "0123456789abcdef"[value % base];
}

static void add_time(struct audit *audit)
{
	struct timespec now;
	struct tm utc;

	clock_gettime(CLOCK_REALTIME, &now);
	if (now.tv_sec != audit->second)
		strftime(audit->second_text, sizeof(audit->second_text), "{\"time\":\"%FT%T.",
			 gmtime_r(&now.tv_sec, &utc));
	audit->second = now.tv_sec;
	buf_add_text(&audit->line, audit->second_text);
	add_digits(&audit->line, now.tv_nsec / 1000000, 10, 3);
	buf_add_text(&audit->line, "Z\"");
}

static void emit(struct policyd *policyd, struct reader members, uint64_t id, uint64_t repeats)
{
	struct audit *audit = policyd->audit;
	struct buf *line = &audit->line;

	buf_consume(line, line->len);
	add_time(audit);
	buf_add_text(line, ",\"id\":\"");
	add_digits(line, id ? id : audit->next_id++, 16, 16);
	buf_add_text(line, "\"");
	buf_add(line, audit->identity.data, audit->identity.len);
	buf_add_text(line, ",\"generation\":");
	buf_add_decimal(line, policyd->generation);
	buf_add(line, members.data, members.len);
	if (repeats)
		buf_printf(line, ",\"count\":%llu", (unsigned long long)repeats);
	buf_add_text(line, "}");
	trail_add(policyd->trail, buf_reader(line));
	clients_publish(policyd, buf_reader(line));
}

void audit_count(struct policyd *policyd, const char *group, const char *name, uint64_t amount)
{
	char key[128];
	char *end = mempcpy(key, group, strnlen(group, 32));

	*end++ = '_';
	end = mempcpy(end, name, strnlen(name, 64));
	tally_add(&policyd->audit->totals.counters, reader_of(key, end - key), amount);
}

struct fields *audit_begin(struct policyd *policyd, const char *event, const char *verdict)
{
	struct audit *audit = policyd->audit;

	audit_count(policyd, event, verdict, 1);
	audit->event = event;
	fields_reset(&audit->fields,
		     trail_record_max(policyd->trail) - FRAME_MAX - audit->identity.len);
	fields_text(&audit->fields, "event", event);
	fields_text(&audit->fields, "verdict", verdict);
	return &audit->fields;
}

static struct reader finished_members(struct audit *audit)
{
	if (audit->fields.truncated)
		buf_add_text(&audit->fields.text, ",\"truncated\":true");
	return buf_reader(&audit->fields.text);
}

void audit_end(struct policyd *policyd, uint64_t id)
{
	emit(policyd, finished_members(policyd->audit), id, 0);
}

void audit_end_folded(struct policyd *policyd, uint64_t id)
{
	struct audit *audit = policyd->audit;
	struct reader members = finished_members(audit);

	if (!audit->folds.table.count)
		timer_arm(audit->unfold, FOLD_MS);
	struct tally_entry *fold = tally_add(&audit->folds, members, 1);
	if (fold && fold->count > 1)
		fold->note = id;
	else
		emit(policyd, members, id, 0);
}

void audit_unfold(struct policyd *policyd)
{
	struct audit *audit = policyd->audit;

	TABLE_FOREACH(node, &audit->folds.table) {
		const struct tally_entry *fold = tally_entry(node);

		if (fold->count > 1)
			emit(policyd, reader_of(fold->key, fold->len), fold->note, fold->count - 1);
	}
	tally_clear(&audit->folds);
	event_del(audit->unfold);
}

static void on_unfold(UNUSED int fd, UNUSED short what, void *arg)
{
	audit_unfold(arg);
}

struct fields *audit_begin_decision(struct policyd *policyd, const char *event,
				    const struct decision *decision)
{
	static const char *const words[] = {
		[VERDICT_DENY] = "deny",    [VERDICT_FORBID] = "forbid",
		[VERDICT_ALLOW] = "allow",  [VERDICT_INSPECT] = "inspect",
		[VERDICT_PEEK] = "inspect",
	};
	struct fields *fields = audit_begin(policyd, event, words[decision->verdict]);

	fields_text(fields, "rule", decision->rule);
	fields_text(fields, "origin", decision->origin);
	fields_text(fields, "reason", decision->reason);
	return fields;
}

void audit_denial(struct policyd *policyd, const char *target, const char *fix)
{
	struct audit *audit = policyd->audit;
	struct fields row = { .budget = 2048 };

	fields_text(&audit->fields, "fix", fix);
	fields_text(&row, "event", audit->event);
	fields_text(&row, "target", target);
	fields_bytes(&row, "fix", reader_of_text(fix));
	tally_add(&audit->totals.denials, buf_reader(&row.text), 1);
	buf_free(&row.text);
}

void audit_learn(struct policyd *policyd, const char *rule)
{
	fields_text(&policyd->audit->fields, "learned", rule);
	if (!tally_add(&policyd->audit->totals.learned, reader_of_text(rule), 1))
		audit_count(policyd, "learn", "overflow", 1);
}

void audit_process(struct policyd *policyd, const char *format, ...)
{
	va_list arguments;
	char text[1024];

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	fields_text(audit_begin(policyd, "process", "info"), "reason", text);
	audit_end_folded(policyd, 0);
}

void audit_lost(struct policyd *policyd, const char *sink, uint64_t count)
{
	AUTO(free) char *reason = xasprintf("%s did not take every record", sink);
	struct fields *fields = audit_begin(policyd, "process", "info");

	fields_text(fields, "reason", reason);
	fields_number(fields, "lost", count);
	audit_end(policyd, 0);
	audit_count(policyd, "audit", "lost", count);
}

const struct audit_totals *audit_totals(const struct policyd *policyd)
{
	return &policyd->audit->totals;
}

void audit_start(struct policyd *policyd, uint64_t first_id)
{
	const Sandbox *sandbox = policyd->sandbox;
	struct buf *identity = &policyd->audit->identity;

	policyd->audit->next_id = first_id;
	buf_add_text(identity, ",\"sandbox\":");
	buf_add_json(identity, reader_of_text(sandbox->name));
	for (size_t i = 0; i < sandbox->n_labels; i++) {
		buf_add_text(identity, i ? "," : ",\"labels\":{");
		buf_add_json(identity, reader_of_text(sandbox->labels[i]->key));
		buf_add_text(identity, ":");
		buf_add_json(identity, reader_of_text(sandbox->labels[i]->value));
	}
	if (sandbox->n_labels)
		buf_add_text(identity, "}");
}

struct audit *audit_new(struct policyd *policyd)
{
	struct audit *audit = NEW(struct audit);

	audit->totals.counters.max = COUNTERS_MAX;
	audit->totals.denials.max = DENIALS_MAX;
	audit->totals.learned.max = LEARNED_MAX;
	audit->folds.max = FOLDS_MAX;
	audit->unfold = must(evtimer_new(policyd->daemon.base, on_unfold, policyd));
	return audit;
}
