#include "policyd/trail.h"

#include <errno.h>
#include <stdio.h>
#include <syslog.h>
#include <time.h>
#include <unistd.h>

#include "common/timer.h"
#include "policyd/audit.h"
#include "policyd/peers.h"
#include "proto/supervise.pb-c.h"

#define BATCH_MS 20
#define BATCH_BYTES (64 * 1024)
#define BATCH_MESSAGES 128
#define QUEUE_HIGH (256 * 1024)
#define RECENT_BYTES (128 * 1024)
/* A syslog that takes nothing for so long is away, not behind. */
#define STALL_MS 3000
#define PREFIX_MAX sizeof("<191>Jan  1 00:00:00 postern: ")
/* Under the 8096 bytes that rsyslog takes as it is installed. */
#define DEFAULT_MESSAGE_MAX 8000

struct trail {
	struct policyd *policyd;
	struct event *batch;
	bool batching;
	struct buf recent;

	int file;
	struct buf for_file;
	uint64_t lost_by_file;

	int syslog; /* -1 while away */
	bool asking, stalled;
	struct event *writable; /* while it is behind */
	struct buf for_syslog;
	uint64_t lost_by_syslog;
	unsigned facility;
	size_t message_max;
};

static size_t line_length(struct reader lines)
{
	return (const uint8_t *)memchr(lines.data, '\n', lines.len) - lines.data + 1;
}

static uint64_t drop_lines(struct buf *lines)
{
	uint64_t count = 0;

	for (; lines->len; count++)
		buf_consume(lines, line_length(buf_reader(lines)));
	return count;
}

/* The report is a record like any other, so it cannot be made while records are being written. */
static void report_loss(struct trail *trail, const char *sink, uint64_t *lost)
{
	uint64_t count = *lost;

	*lost = 0;
	if (count)
		audit_lost(trail->policyd, sink, count);
}

/* A line that was cut short stays queued, so that the file holds whole lines once there is room. */
static void write_file(struct trail *trail)
{
	struct buf *lines = &trail->for_file;

	if (!lines->len)
		return;
	ssize_t written = write(trail->file, lines->data, lines->len);
	buf_consume(lines, MAX(written, 0));
	if (!lines->len) {
		buf_free(lines);
		report_loss(trail, "the audit file", &trail->lost_by_file);
	}
}

/* Sends the next batch. Returns 0 or a negative errno. */
static int send_batch(struct trail *trail)
{
	struct mmsghdr messages[BATCH_MESSAGES];
	struct iovec parts[BATCH_MESSAGES][2];
	struct reader lines = buf_reader(&trail->for_syslog);
	char prefix[PREFIX_MAX];
	time_t now = time(NULL);
	struct tm local;
	int count = 0;

	size_t len = snprintf(prefix, sizeof(prefix), "<%u>", trail->facility | LOG_INFO);
	len += strftime(prefix + len, sizeof(prefix) - len,
			"%b %e %T postern: ", localtime_r(&now, &local));
	for (; lines.len && count < BATCH_MESSAGES; count++) {
		struct reader line = reader_take(&lines, line_length(lines));

		parts[count][0] = (struct iovec){ prefix, len };
		parts[count][1] = (struct iovec){ (void *)line.data, line.len - 1 };
		messages[count] =
			(struct mmsghdr){ .msg_hdr = { .msg_iov = parts[count], .msg_iovlen = 2 } };
	}
	int sent = sendmmsg(trail->syslog, messages, count, MSG_DONTWAIT | MSG_NOSIGNAL);
	for (int i = 0; i < MIN(sent, count); i++)
		buf_consume(&trail->for_syslog, parts[i][1].iov_len + 1);
	return sent < 0 ? -errno : 0;
}

static void ask_for_syslog(struct trail *trail)
{
	NeedSyslog request = NEED_SYSLOG__INIT;

	event_drop(&trail->writable);
	fd_close(&trail->syslog);
	if (!trail->asking)
		ipc_send(trail->policyd->daemon.monitor, &request.base);
	trail->asking = true;
}

static void lose_queue(struct trail *trail)
{
	trail->lost_by_syslog += drop_lines(&trail->for_syslog);
}

static void on_writable(UNUSED int fd, short what, void *arg)
{
	struct trail *trail = arg;

	trail->stalled = what & EV_TIMEOUT;
	event_drop(&trail->writable);
	trail_flush(trail);
}

static void write_syslog(struct trail *trail)
{
	int err = trail->syslog < 0 ? -ENOTCONN : 0;

	if (!trail->for_syslog.len)
		return;
	while (!err && trail->for_syslog.len)
		err = send_batch(trail);
	if (!err) {
		trail->stalled = false;
		event_drop(&trail->writable);
		report_loss(trail, "syslog", &trail->lost_by_syslog);
	} else if (err == -ECONNREFUSED || err == -ENOTCONN) {
		ask_for_syslog(trail);
	} else if (err != -EAGAIN || trail->stalled) {
		lose_queue(trail);
	} else if (!trail->writable) {
		trail->writable = must(event_new(trail->policyd->daemon.base, trail->syslog,
						 EV_WRITE, on_writable, trail));
		timer_arm(trail->writable, STALL_MS);
	}
}

bool trail_flush(struct trail *trail)
{
	write_file(trail);
	write_syslog(trail);
	if (!trail->for_syslog.len)
		buf_free(&trail->for_syslog);
	peers_throttle(trail->policyd, trail->for_syslog.len > QUEUE_HIGH);
	return !trail->for_syslog.len;
}

static void on_batch(UNUSED int fd, UNUSED short what, void *arg)
{
	struct trail *trail = arg;

	trail->batching = false;
	trail_flush(trail);
}

static void add_line(struct buf *lines, struct reader record)
{
	buf_add(lines, record.data, record.len);
	buf_add(lines, "\n", 1);
}

void trail_add(struct trail *trail, struct reader record)
{
	while (trail->recent.len && trail->recent.len + record.len >= RECENT_BYTES)
		buf_consume(&trail->recent, line_length(buf_reader(&trail->recent)));
	add_line(&trail->recent, record);

	if (trail->for_file.len > 4 * QUEUE_HIGH)
		trail->lost_by_file++;
	else if (trail->file >= 0)
		add_line(&trail->for_file, record);
	/* Pausing the daemons keeps it far below this; peers of published ports cannot be paused.
	 */
	if (trail->for_syslog.len > 32 * QUEUE_HIGH)
		trail->lost_by_syslog++;
	else
		add_line(&trail->for_syslog, record);

	if (trail->for_syslog.len >= (trail->writable ? QUEUE_HIGH : BATCH_BYTES))
		event_active(trail->batch, EV_TIMEOUT, 0);
	else if (!trail->batching)
		timer_arm(trail->batch, BATCH_MS);
	trail->batching = true;
}

struct reader trail_recent(const struct trail *trail)
{
	return buf_reader(&trail->recent);
}

size_t trail_record_max(const struct trail *trail)
{
	return trail->message_max - PREFIX_MAX;
}

int trail_on_syslog(struct ipc_message *message)
{
	struct trail *trail = ((struct policyd *)message->arg)->trail;
	const SyslogSettings *settings = ((const Syslog *)message->body)->settings;

	if (settings) {
		trail->facility = settings->facility & LOG_FACMASK;
		trail->message_max =
			settings->max_bytes ? settings->max_bytes : DEFAULT_MESSAGE_MAX;
	}
	event_drop(&trail->writable);
	fd_close(&trail->syslog);
	trail->syslog = fd_move(&message->fds[0]);
	trail->asking = trail->stalled = false;
	if (trail->syslog < 0)
		lose_queue(trail);
	trail_flush(trail);
	return 0;
}

int trail_on_audit_file(struct ipc_message *message)
{
	struct trail *trail = ((struct policyd *)message->arg)->trail;

	fd_close(&trail->file);
	trail->file = fd_move(&message->fds[0]);
	return 0;
}

struct trail *trail_new(struct policyd *policyd)
{
	struct trail *trail = NEW(struct trail);

	*trail = (struct trail){ .policyd = policyd,
				 .batch = must(evtimer_new(policyd->daemon.base, on_batch, trail)),
				 .file = -1,
				 .syslog = -1,
				 .facility = LOG_DAEMON,
				 .message_max = DEFAULT_MESSAGE_MAX };
	return trail;
}
