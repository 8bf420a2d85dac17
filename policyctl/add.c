/* policyctl add: a sandbox under posternd, attached to a VMM or a network namespace. */
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/link/link.h"
#include "common/rundir.h"
#include "policyctl/draft.h"
#include "policyctl/policyctl.h"

#define RELEASE_MS 5000
#define ATTACH_CHOICES "--stream PATH, --dgram PATH, --fd N or --netns PATH"

enum {
	OPTION_STREAM = 0x100,
	OPTION_DGRAM,
	OPTION_FD,
	OPTION_NETNS,
	OPTION_VMM_TAP,
	OPTION_SLOT,
	OPTION_LABEL,
	OPTION_AUDIT,
};

static const struct option options[] = {
	{ "stream", required_argument, NULL, OPTION_STREAM },
	{ "dgram", required_argument, NULL, OPTION_DGRAM },
	{ "fd", required_argument, NULL, OPTION_FD },
	{ "netns", required_argument, NULL, OPTION_NETNS },
	{ "vmm-tap", required_argument, NULL, OPTION_VMM_TAP },
	{ "slot", required_argument, NULL, OPTION_SLOT },
	{ "label", required_argument, NULL, OPTION_LABEL },
	{ "audit", required_argument, NULL, OPTION_AUDIT },
	LOAD_OPTIONS,
	{ 0 },
};

struct request {
	const char *name;
	struct load_flags flags;
	int attachment; /* the option that chose it */
	char *target;
	char *vmm_tap;
	int slot;
	const char *audit_path;
	Label **labels;
	size_t n_labels;
	struct arena arena;
};

static int take_number(const char *flag, const char *text, int max)
{
	uint64_t value;

	if (number_parse(text, max, &value))
		usage_error("%s %s: give a number from 0 to %d", flag, text, max);
	return value;
}

static void take_label(struct request *request, char *text)
{
	size_t len =
		strspn(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.-/");
	Label *label = arena_alloc(&request->arena, sizeof(*label));

	if (!len || text[len] != '=')
		usage_error("--label %s: write KEY=VALUE, with a KEY of letters, digits and _.-/",
			    text);
	label__init(label);
	label->key = arena_copy(&request->arena, reader_of(text, len));
	label->value = text + len + 1;
	for (size_t i = 0; i < request->n_labels; i++)
		if (strcmp(request->labels[i]->key, label->key) == 0)
			usage_error("--label %s is given twice; keep one", label->key);
	request->labels[request->n_labels++] = label;
}

static void take_option(struct request *request, int option)
{
	if (load_take(&request->flags, option, optarg))
		return;
	switch (option) {
	case OPTION_VMM_TAP:
		request->vmm_tap = optarg;
		break;
	case OPTION_SLOT:
		request->slot = take_number("--slot", optarg, SANDBOX_SLOT_MAX);
		break;
	case OPTION_LABEL:
		take_label(request, optarg);
		break;
	case OPTION_AUDIT:
		request->audit_path = optarg;
		break;
	default:
		if (request->attachment)
			usage_error("a sandbox has one link; give only one of " ATTACH_CHOICES);
		request->attachment = option;
		request->target = optarg;
	}
}

static void parse(struct request *request, int argc, char **argv)
{
	request->labels = arena_alloc(&request->arena, argc * sizeof(Label *));
	for (int option; (option = next_option(argc, argv, "", options)) != -1;)
		take_option(request, option);
	expect_operands(argc, 1, 1);
	request->name = argv[optind];
	client_check_name(request->name);
	if (!request->attachment)
		usage_error("add needs a link to the guest; give " ATTACH_CHOICES);
	if (request->vmm_tap && (request->attachment != OPTION_NETNS || !*request->vmm_tap))
		usage_error("write --netns PATH --vmm-tap IFNAME, for a tap in that namespace");
}

static void describe(struct request *request, AttachTo *attach, const char *kind)
{
	AUTO(free)
	char *text = xasprintf("%s %s%s%s", kind, request->target, request->vmm_tap ? " tap " : "",
			       request->vmm_tap ?: "");

	attach->text = arena_copy(&request->arena, reader_of_text(text));
}

static int listen_for_vmm(struct request *request, AttachTo *attach)
{
	bool stream = request->attachment == OPTION_STREAM;
	const char *kind = stream ? "stream" : "dgram";
	int fd = unix_bind(request->target, stream ? SOCK_STREAM : SOCK_DGRAM);

	if (fd == -EADDRINUSE)
		die("--%s %s: the path is in use; choose another", kind, request->target);
	if (fd < 0)
		die("--%s %s: %s", kind, request->target, strerror(-fd));
	draft_unlink_on_failure(request->target);
	describe(request, attach, kind);
	attach->framing = stream ? ATTACH__FRAMING__STREAM : ATTACH__FRAMING__DATAGRAM;
	attach->listening = true;
	AUTO(free) char *path = realpath(request->target, NULL);
	if (path)
		attach->path = arena_copy(&request->arena, reader_of_text(path));
	return fd;
}

static int inherit_link(struct request *request, AttachTo *attach)
{
	int fd = take_number("--fd", request->target, INT_MAX);
	bool listening;

	if (fcntl(fd, F_GETFD) < 0)
		usage_error("--fd %d is not open; let policyctl inherit it", fd);
	if (link_identify(fd, &attach->framing, &listening))
		usage_error("--fd %d: give a tap, or a Unix socket that is connected or listening",
			    fd);
	describe(request, attach, "fd");
	attach->listening = listening;
	return fd;
}

static bool is_in_folder(const char *path, const char *folder)
{
	AUTO(free) char *copy = xstrdup(path);
	const char *parent = dirname(copy);
	AUTO(free) char *real_parent = realpath(parent, NULL);
	AUTO(free) char *real_folder = realpath(folder, NULL);

	return *folder && strcmp(real_parent ?: parent, real_folder ?: folder) == 0;
}

static void take_back_vmm_tap(int status, void *link)
{
	if (status)
		link_remove_vmm_tap(link);
}

/* Returns -1 for a namespace that the operator lends: the monitor makes that link. */
static int enter_namespace(struct request *request, const struct draft *draft, AttachTo *attach)
{
	static struct link_request link; /* used at exit */
	struct link_result result;
	const char *path = request->target;

	describe(request, attach, "netns");
	attach->framing = ATTACH__FRAMING__TAP;
	if (geteuid() != 0 && is_in_folder(path, draft->client->reservation->netns_dir)) {
		attach->netns = basename(request->target);
		attach->vmm_tap = request->vmm_tap ?: "";
		return -1;
	}
	link = (struct link_request){ .netns = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC),
				      .interface = draft->sandbox.interface,
				      .vmm_tap = request->vmm_tap,
				      .vmm_uid = LINK_OWN_UID };
	if (link.netns < 0)
		die("--netns %s: %m", path);
	int fd = link_open(&link, &result);
	if (fd == -EINVAL)
		usage_error("--netns %s: %s", path, result.error);
	if (fd < 0)
		die("--netns %s: %s%s", path, result.error,
		    fd == -EPERM ? "; name one of your own, or one in posternd's netns_dir" : "");
	if (result.made_vmm_tap)
		on_exit(take_back_vmm_tap, &link);
	return fd;
}

/* The name and the slot are taken until the monitor has gone, and the caller may try again. */
static void await_release(int status, void *connection)
{
	struct pollfd monitor = { .fd = *(int *)connection };

	if (status && shutdown(monitor.fd, SHUT_WR) == 0)
		poll(&monitor, 1, RELEASE_MS);
}

int add_main(int argc, char **argv)
{
	static int connection; /* used at exit */
	struct request request = { .slot = -1 };
	AttachTo attach = ATTACH_TO__INIT;
	AUTO_FD int link = -1;

	parse(&request, argc, argv);
	/* Before anything is opened, or a wrong number could name one of our own descriptors. */
	if (request.attachment == OPTION_FD)
		link = inherit_link(&request, &attach);
	AUTO(client_free) struct client *client = client_reserve(request.name, request.slot);
	connection = fcntl(ipc_fd(client->ipc), F_DUPFD_CLOEXEC, 0);
	on_exit(await_release, &connection);
	AUTO(draft_free)
	struct draft *draft = draft_new(client, &request.flags, request.audit_path);
	if (request.attachment == OPTION_NETNS)
		link = enter_namespace(&request, draft, &attach);
	else if (request.attachment != OPTION_FD)
		link = listen_for_vmm(&request, &attach);
	draft->sandbox.labels = request.labels;
	draft->sandbox.n_labels = request.n_labels;
	draft_create(draft, &attach, link);
	arena_free(&request.arena);
	return 0;
}
