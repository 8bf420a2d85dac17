/* Distrusts the operator, who is the sandbox's owner or root. */
#include "posternd/monitor/requests.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "common/buf.h"
#include "common/process.h"
#include "common/sealed.h"
#include "common/timer.h"
#include "posternd/monitor/attachment.h"
#include "posternd/monitor/children.h"
#include "posternd/monitor/control.h"
#include "posternd/monitor/owner.h"

#define CHANGES_MAX 32
/* As JSON; and never more than half of a record. */
#define LABELS_MAX 2048

static bool all_sealed(const struct ipc_message *message, int count)
{
	while (count--)
		if (!sealed_is_sealed(message->fds[count]))
			return false;
	return true;
}

static bool is_founding(const struct client *client)
{
	return client->founder && !client->monitor->sandbox;
}

/* Answers with an error, and returns false, unless the sandbox is running. */
static bool require_running(const struct client *client)
{
	static const char *const errors[] = {
		[PHASE_STARTING] = "the sandbox is still being made",
		[PHASE_RESTARTING] = "the sandbox is restarting",
		[PHASE_ENDING] = "the sandbox is being removed",
	};

	if (client->monitor->phase == PHASE_RUNNING)
		return true;
	control_answer(client->channel, errors[client->monitor->phase]);
	return false;
}

static struct change *staged(struct client *client)
{
	if (!client->staged)
		client->staged = change_new();
	return client->staged;
}

static int submit(struct client *client, enum change_kind kind)
{
	struct change *change = staged(client);

	if (changes_pending(client->monitor) >= (client->uid ? CHANGES_MAX : 2 * CHANGES_MAX))
		return -ENOBUFS;
	change->kind = kind;
	change->uid = client->uid;
	change->requester = client->channel;
	changes_submit(client->monitor, MOVE(client->staged));
	return 0;
}

static int on_ca_key(struct ipc_message *message)
{
	struct client *client = message->arg;

	if (!is_founding(client) || !all_sealed(message, 1))
		return -EBADMSG;
	monitor_keep(client->monitor, KEPT_CA_KEY, &message->fds[0]);
	client->own_ca = true;
	return 0;
}

static int on_audit_file(struct ipc_message *message)
{
	const struct client *client = message->arg;
	struct monitor *monitor = client->monitor;

	if (!is_founding(client) || message->fds[0] < 0)
		return -EBADMSG;
	ipc_send_fds(child_channel(monitor, ROLE__POLICYD), message->body, message->fds, 1);
	monitor_keep(monitor, KEPT_AUDIT_FILE, &message->fds[0]);
	return 0;
}

static int on_attach_to(struct ipc_message *message)
{
	const AttachTo *attach = message->body;
	const struct client *client = message->arg;
	struct monitor *monitor = client->monitor;

	if (!is_founding(client) || monitor->attach || (message->fds[0] < 0) != !!*attach->netns)
		return -EBADMSG;
	monitor->attach = arena_clone(&monitor->memory, &attach->base);
	monitor_keep(monitor, attach->listening ? KEPT_VMM_SOCKET : KEPT_LINK, &message->fds[0]);
	return 0;
}

static int on_put_port(struct ipc_message *message)
{
	const PutPort *put = message->body;

	return ports_add(&staged(message->arg)->ports, put->port, &message->fds[0]);
}

static int on_put_vault(struct ipc_message *message)
{
	const PutVault *put = message->body;
	struct vault *vault = &staged(message->arg)->vault;

	if (!all_sealed(message, 1) || vault->fd >= 0)
		return -EBADMSG;
	*vault = vault_make(&message->fds[0], put->names, put->n_names);
	return 0;
}

static size_t labels_size(const Sandbox *sandbox)
{
	AUTO_BUF struct buf json = { 0 };

	for (size_t i = 0; i < sandbox->n_labels; i++) {
		buf_add_json(&json, reader_of_text(sandbox->labels[i]->key));
		buf_add_json(&json, reader_of_text(sandbox->labels[i]->value));
	}
	return json.len + 2 * sandbox->n_labels;
}

/* Returns NULL, or an error for the caller to free. */
static char *found(const struct client *client, const Sandbox *asked)
{
	struct monitor *monitor = client->monitor;
	const Adopt *adopt = monitor->adopt;
	size_t labels_max =
		adopt->syslog ? MIN(adopt->syslog->max_bytes / 2, LABELS_MAX) : LABELS_MAX;
	Sandbox *sandbox = arena_clone(&monitor->memory, &asked->base);

	sandbox->name = adopt->name;
	sandbox->slot = adopt->slot;
	sandbox->owner = adopt->owner;
	if (!client->own_ca)
		sandbox->ca_cert = adopt->ca_cert;
	monitor->sandbox = sandbox;
	monitor->created = time(NULL);
	if (labels_size(sandbox) > labels_max)
		return xasprintf("labels exceed maximum bytes: got %zu, max %zu",
				 labels_size(sandbox), labels_max);
	return attachment_open(monitor);
}

static int on_create(struct ipc_message *message)
{
	const Create *create = message->body;
	struct client *client = message->arg;
	struct monitor *monitor = client->monitor;

	if (!is_founding(client) || !all_sealed(message, 3) || !create->sandbox ||
	    !create->sandbox->interface || !monitor->attach || monitor->fds[KEPT_CA_KEY] < 0)
		return -EBADMSG;
	AUTO(free) char *error = found(client, create->sandbox);
	if (error) {
		control_answer(client->channel, error);
		monitor_end(monitor, false);
		return 0;
	}
	attachment_send(monitor, false);
	staged(client)->policy = fd_move(&message->fds[0]);
	staged(client)->document = fd_move(&message->fds[1]);
	monitor_keep(monitor, KEPT_TEMPLATE, &message->fds[2]);
	return submit(client, CHANGE_CREATE);
}

static int on_update(struct ipc_message *message)
{
	struct client *client = message->arg;

	if (!all_sealed(message, 2))
		return -EBADMSG;
	if (!require_running(client))
		return 0;
	struct change *change = staged(client);
	change->update = arena_clone(&change->memory, message->body);
	change->policy = fd_move(&message->fds[0]);
	change->document = fd_move(&message->fds[1]);
	return submit(client, CHANGE_UPDATE);
}

static int on_rotate(struct ipc_message *message)
{
	return require_running(message->arg) ? submit(message->arg, CHANGE_ROTATE) : 0;
}

/* The floor is kept before policyd is asked, so that no failure can leave the old one. */
static int on_set_floor(struct ipc_message *message)
{
	struct client *client = message->arg;
	struct monitor *monitor = client->monitor;

	if (client->uid != 0 || !all_sealed(message, 1))
		return -EPERM;
	bool same = sealed_equal(monitor->fds[KEPT_FLOOR], message->fds[0]);
	monitor_keep(monitor, KEPT_FLOOR, &message->fds[0]);
	if (!same && monitor->sandbox && monitor->phase <= PHASE_RUNNING)
		return submit(client, CHANGE_FLOOR);
	control_answer(client->channel, "");
	return 0;
}

static int on_own(struct ipc_message *message)
{
	const struct client *client = message->arg;
	struct monitor *monitor = client->monitor;

	if (message->fds[0] < 0)
		return -EBADMSG;
	if (!require_running(client))
		return 0;
	event_drop(&monitor->owner_exit);
	monitor_keep(monitor, KEPT_OWNER, &message->fds[0]);
	if (!monitor->adopt->standalone)
		monitor_note_admin(monitor, client->uid, "owner set");
	control_answer(client->channel, owner_watch(monitor) ? "that is not a process" : "");
	return 0;
}

/* The answer comes from another executable, or as the last thing that this one does. */
static void keep_requester(struct client *client)
{
	int fd = fcntl(ipc_fd(client->channel), F_DUPFD_CLOEXEC, 0);

	monitor_keep(client->monitor, KEPT_REQUESTER, &fd);
	client_free(client);
}

static int on_remove(struct ipc_message *message)
{
	struct client *client = message->arg;
	struct monitor *monitor = client->monitor;

	monitor_note_admin(monitor, client->uid, "removed");
	keep_requester(client);
	monitor_end(monitor, false);
	return 0;
}

static int on_restart(struct ipc_message *message)
{
	struct client *client = message->arg;
	struct monitor *monitor = client->monitor;
	AUTO_FD int installed = process_open(PKGLIBEXECDIR, role_name(ROLE__MONITOR));

	if (!require_running(client))
		return 0;
	if (installed < 0 || changes_pending(monitor)) {
		control_answer(client->channel, installed < 0 ? "Postern is no longer installed"
							      : "a change is under way; try again");
		return 0;
	}
	monitor_note_admin(monitor, client->uid, "restarted");
	keep_requester(client);
	monitor_restart(monitor);
	return 0;
}

static const char *state_of(const struct monitor *monitor)
{
	if (monitor->phase != PHASE_RUNNING)
		return monitor->phase == PHASE_STARTING	    ? "starting"
		       : monitor->phase == PHASE_RESTARTING ? "restarting"
							    : "stopping";
	if (monitor->terminated)
		return "terminated";
	if (!child_channel(monitor, ROLE__POLICYD) || !child_channel(monitor, ROLE__NETD))
		return "restarting";
	return monitor->fds[KEPT_LINK] < 0 ? "waiting" : "running";
}

static void send_description(const struct client *client, Description *description)
{
	const struct monitor *monitor = client->monitor;
	ProtobufCBinaryData json = monitor->adopt->defaults;
	AUTO_FD int defaults = sealed_create("defaults", reader_of(json.data, json.len));
	int fds[] = { monitor->fds[KEPT_POLICY], monitor->fds[KEPT_DOCUMENT],
		      monitor->fds[KEPT_TEMPLATE], monitor->fds[KEPT_FLOOR], defaults };

	ipc_send_fds(client->channel, &description->base, fds,
		     monitor->generation ? COUNT(fds) : 0);
	control_answer(client->channel, "");
}

static int on_describe(struct ipc_message *message)
{
	const struct client *client = message->arg;
	const struct monitor *monitor = client->monitor;
	Description description = DESCRIPTION__INIT;
	Sandbox reserved = SANDBOX__INIT;
	DaemonState states[ROLE__SECRETD - ROLE__POLICYD + 1];
	DaemonState *daemons[COUNT(states)];
	AUTO(free) char **secrets = vaults_names(monitor->vaults, &description.n_secrets);

	/* Each copy of an answer holds descriptors until it is read. */
	if (ipc_backlog(client->channel))
		return -ENOBUFS;
	reserved.name = monitor->adopt->name;
	reserved.slot = monitor->adopt->slot;
	reserved.owner = monitor->adopt->owner;
	for (size_t i = 0; i < COUNT(states); i++) {
		states[i] = child_state(monitor, ROLE__POLICYD + i);
		daemons[i] = &states[i];
	}
	description.sandbox = monitor->sandbox ? monitor->sandbox : &reserved;
	description.generation = monitor->generation;
	description.state = (char *)state_of(monitor);
	if (monitor->attach)
		description.attachment = monitor->attach->text;
	description.created = monitor->created;
	description.pid = getpid();
	description.daemons = daemons;
	description.n_daemons = COUNT(daemons);
	description.secrets = secrets;
	description.ports = monitor->ports->list;
	description.n_ports = monitor->ports->count;
	description.version = PACKAGE_VERSION;
	description.standalone = monitor->adopt->standalone;
	send_description(client, &description);
	return 0;
}

static int on_query(struct ipc_message *message)
{
	struct client *client = message->arg;
	struct ipc *policyd = child_channel(client->monitor, ROLE__POLICYD);
	int fd = ipc_fd(client->channel);

	if (!require_running(client))
		return 0;
	if (!policyd || ipc_backlog(policyd) > IPC_MESSAGE_MAX / 64) {
		control_answer(client->channel, "policyd is not answering; try again");
		return 0;
	}
	ipc_send_fds(policyd, message->body, &fd, 1);
	client_free(client);
	return 0;
}

const struct ipc_route request_routes[] = {
	{ &ca_key__descriptor, FROM_OPERATOR, on_ca_key },
	{ &audit_file__descriptor, FROM_OPERATOR, on_audit_file },
	{ &attach_to__descriptor, FROM_OPERATOR, on_attach_to },
	{ &put_port__descriptor, FROM_OPERATOR, on_put_port },
	{ &put_vault__descriptor, FROM_OPERATOR, on_put_vault },
	{ &create__descriptor, FROM_OPERATOR, on_create },
	{ &update__descriptor, FROM_OPERATOR, on_update },
	{ &rotate__descriptor, FROM_OPERATOR, on_rotate },
	{ &set_floor__descriptor, FROM_OPERATOR, on_set_floor },
	{ &own__descriptor, FROM_OPERATOR, on_own },
	{ &remove__descriptor, FROM_OPERATOR, on_remove },
	{ &restart__descriptor, FROM_OPERATOR, on_restart },
	{ &describe__descriptor, FROM_OPERATOR, on_describe },
	{ &query__descriptor, FROM_OPERATOR, on_query },
	{ 0 },
};
