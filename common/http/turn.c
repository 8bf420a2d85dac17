#include "common/http/turn.h"

#include "common/timer.h"

static TAILQ_HEAD(, turn_task) tasks = TAILQ_HEAD_INITIALIZER(tasks);
static struct event *runner;
static bool due;

static void run_tasks(UNUSED int fd, UNUSED short what, UNUSED void *arg)
{
	for (struct turn_task *task; (task = TAILQ_FIRST(&tasks));) {
		turn_cancel(task);
		task->run(task);
	}
	due = false;
}

void turn_init(struct event_base *base)
{
	runner = must(evtimer_new(base, run_tasks, NULL));
}

void turn_defer(struct turn_task *task)
{
	if (task->queued)
		return;
	task->queued = true;
	TAILQ_INSERT_TAIL(&tasks, task, link);
	/* libevent runs this after the callbacks that are already due, and before it waits. */
	if (!due)
		event_active(runner, EV_TIMEOUT, 0);
	due = true;
}

void turn_cancel(struct turn_task *task)
{
	if (task->queued)
		TAILQ_REMOVE(&tasks, task, link);
	task->queued = false;
}
