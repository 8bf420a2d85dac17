/* policyctl run: one command in a sandbox of its own, without root and without posternd. */
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/link/link.h"
#include "policyctl/policyctl.h"
#include "policyctl/run/confine.h"
#include "policyctl/run/relay.h"
#include "policyctl/run/summary.h"

enum {
	OPTION_NAME = 0x100,
	OPTION_AUDIT,
	OPTION_HIDE,
};

static const struct option options[] = {
	{ "name", required_argument, NULL, OPTION_NAME },
	{ "audit", required_argument, NULL, OPTION_AUDIT },
	{ "hide", required_argument, NULL, OPTION_HIDE },
	LOAD_OPTIONS,
	{ 0 },
};

struct request {
	const char *name;
	struct load_flags flags;
	struct view view;
	char **command;
};

static void take_hidden(struct strings *hidden, char *path)
{
	AUTO(free) char *real = realpath(path, NULL);

	if (!real)
		usage_error("--hide %s: %m; only what exists can be hidden", path);
	if (strcmp(real, "/") == 0)
		usage_error("--hide %s would leave the command nothing; name what is to go", path);
	/* /run is replaced in any case, and then holds the command's own files. */
	if (strcmp(real, "/run") != 0)
		hidden->items[hidden->count++] = path;
}

static void parse(struct request *request, int argc, char **argv)
{
	for (int option; (option = next_option(argc, argv, "+", options)) != -1;) {
		if (option == OPTION_NAME)
			request->name = optarg;
		else if (option == OPTION_AUDIT)
			request->view.audit_path = optarg;
		else if (option == OPTION_HIDE)
			take_hidden(&request->view.hidden, optarg);
		else
			load_take(&request->flags, option, optarg);
	}
	expect_operands(argc, 1, argc);
	request->command = argv + optind;
}

/* Not the process id, which repeats where PID namespaces share a run folder. */
static char *unique_name(void)
{
	uint32_t number;

	random_bytes(&number, sizeof(number));
	return xasprintf("run-%08x", number);
}

static void create(struct draft *draft, const struct confined *confined)
{
	struct link_request request = { .netns = confined->netns,
					.interface = draft->sandbox.interface };
	struct link_result result;
	AUTO_FD int link = link_open(&request, &result);
	AttachTo attach = ATTACH_TO__INIT;
	Own own = OWN__INIT;

	if (link < 0)
		die("%s", result.error);
	attach.framing = ATTACH__FRAMING__TAP;
	attach.text = "run";
	draft_create(draft, &attach, link);
	client_call(draft->client, &own.base, &confined->pidfd, 1);
}

static bool is_closed(int fd)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLRDHUP }, 1, 0) == 1;
}

/* Returns the command's status, as from waitpid, once all of its processes are gone. */
static int attend(struct client *client, struct confined *confined)
{
	int leash = ipc_fd(client->leash);
	int status = relay_run(confined->channel, leash);
	int init_status = SIGKILL;
	bool removed = is_closed(leash);

	if (removed && status < 0) {
		say("the sandbox %s is gone, and the command with it", client->name);
		kill(confined->init, SIGKILL);
	}
	if (!removed)
		summary_print(client);
	fd_close(&confined->channel);
	waitpid(confined->init, &init_status, 0);
	/* The monitor may take a while yet, to deliver what the command sent last. */
	relay_release();
	return status < 0 ? init_status : status;
}

static int run(struct request *request)
{
	AUTO(client_free) struct client *client = client_reserve_standalone(request->name);
	AUTO(draft_free)
	struct draft *draft = draft_new(client, &request->flags, request->view.audit_path);

	request->view.draft = draft;
	struct confined confined = confine_start(&request->view, request->command);
	create(draft, &confined);
	fd_close(&confined.pidfd);
	fd_close(&confined.netns);
	return attend(client, &confined);
}

int run_main(int argc, char **argv)
{
	AUTO(free) char *name = unique_name();
	AUTO(free) char **hidden = xcalloc(argc, sizeof(*hidden));
	struct request request = { .name = name, .view.hidden.items = hidden };

	parse(&request, argc, argv);
	return relay_exit(run(&request));
}
