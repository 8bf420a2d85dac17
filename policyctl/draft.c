/* Everything is opened and bound here, with the caller's rights, and passed on as descriptors. */
#include "policyctl/draft.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/link/netlink.h"
#include "policyctl/authority.h"
#include "policyctl/policyctl.h"
#include "policyctl/ports.h"

static bool created;

static void unlink_unless_created(int status UNUSED, void *path)
{
	if (!created)
		unlink(path);
}

void draft_unlink_on_failure(const char *path)
{
	on_exit(unlink_unless_created, (void *)path);
}

static Interface *choose_interface(struct draft *draft)
{
	bool ipv6 = netlink_has_route(AF_INET6);
	bool ipv4 = !ipv6 || netlink_has_route(AF_INET);

	return load_interface(draft->loaded, draft->client->reservation->slot, ipv4, ipv6);
}

static void send_authority(struct draft *draft)
{
	ProtobufCBinaryData operators = draft->client->reservation->ca_cert;
	const struct loaded *loaded = draft->loaded;
	CaKey key = CA_KEY__INIT;

	if (operators.len && !loaded->ca_cert_path) {
		draft->sandbox.ca_cert = operators;
		return;
	}
	struct authority ca = loaded->ca_cert_path
				      ? authority_load(loaded->ca_cert_path, loaded->ca_key_path)
				      : authority_create(draft->client->name);
	ipc_send_fds(draft->client->ipc, &key.base, &ca.key_fd, 1);
	fd_close(&ca.key_fd);
	draft->ca_cert = ca.cert;
	draft->sandbox.ca_cert = (ProtobufCBinaryData){ ca.cert.len, ca.cert.data };
}

static void send_audit_file(struct draft *draft, const char *path)
{
	int flags = O_WRONLY | O_APPEND | O_CREAT | O_NOCTTY | O_NONBLOCK | O_CLOEXEC;
	AUTO_FD int fd = open(path, flags | O_EXCL, 0600);
	AuditFile audit = AUDIT_FILE__INIT;
	struct stat file;

	if (fd >= 0)
		draft_unlink_on_failure(path);
	else if (errno == EEXIST)
		fd = open(path, flags, 0600);
	if (fd < 0 || fstat(fd, &file))
		die("--audit %s: %m", path);
	if (!S_ISREG(file.st_mode))
		usage_error("--audit %s: not a regular file; to watch the records, use policyctl "
			    "log -f",
			    path);
	ipc_send_fds(draft->client->ipc, &audit.base, &fd, 1);
}

struct draft *draft_new(struct client *client, struct load_flags *flags, const char *audit_path)
{
	ProtobufCBinaryData defaults = client->reservation->defaults;
	struct load_base base = { .defaults = reader_of(defaults.data, defaults.len) };
	struct draft *draft = NEW(struct draft);

	draft->client = client;
	draft->loaded = load_policy(flags, &base);
	sandbox__init(&draft->sandbox);
	draft->sandbox.interface = choose_interface(draft);
	send_authority(draft);
	client_put_vault(draft->client, draft->loaded->vault_fd, draft->loaded->vault_names.items,
			 draft->loaded->vault_names.count);
	ports_send(client, draft->loaded->policy, NULL, 0);
	if (audit_path)
		send_audit_file(draft, audit_path);
	return draft;
}

void draft_create(struct draft *draft, const AttachTo *attach, int link)
{
	const struct loaded *loaded = draft->loaded;
	int fds[] = { loaded->policy_fd, loaded->document_fd, loaded->template_fd };
	Create create = CREATE__INIT;

	ipc_send_fds(draft->client->ipc, &attach->base, &link, link >= 0);
	create.sandbox = &draft->sandbox;
	client_call(draft->client, &create.base, fds, COUNT(fds));
	created = true;
}

void draft_free(struct draft *draft)
{
	if (!draft)
		return;
	loaded_free(draft->loaded);
	buf_free(&draft->ca_cert);
	free(draft);
}
