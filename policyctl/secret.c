/* policyctl secret set: a new value, from standard input to a sealed descriptor. */
#include <errno.h>
#include <termios.h>
#include <unistd.h>

#include "common/document/document.h"
#include "common/sealed.h"
#include "policyctl/load.h"
#include "policyctl/policyctl.h"
#include "policyctl/sandboxes.h"

struct rotation {
	char *name;
	int vault;
	unsigned done, failed;
};

/* From a terminal, one line, unechoed; otherwise everything. */
static size_t read_value(uint8_t *value, size_t size)
{
	struct termios saved = { 0 };
	bool typed = tcgetattr(STDIN_FILENO, &saved) == 0;
	struct termios quiet = saved;
	size_t len = 0;
	ssize_t got;

	quiet.c_lflag = (quiet.c_lflag & ~ECHO) | ECHONL;
	if (typed && tcsetattr(STDIN_FILENO, TCSAFLUSH, &quiet) == 0)
		fputs("New value: ", stderr);
	while ((got = read(STDIN_FILENO, value + len, size - len)) > 0 && (len += got) < size &&
	       !typed)
		continue;
	if (typed)
		tcsetattr(STDIN_FILENO, TCSAFLUSH, &saved);
	if (got < 0)
		die("standard input: %m");
	return len;
}

static int seal_input(char *name)
{
	uint8_t input[SECRET_VALUE_MAX + sizeof("\r\n")];
	struct reader value = reader_of(input, read_value(input, sizeof(input)));
	const char *problem = load_trim_value(&value);
	Vault__Entry entry = VAULT__ENTRY__INIT;
	Vault vault = VAULT__INIT;

	if (problem)
		usage_error("standard input: %s", problem);
	if (value.len > SECRET_VALUE_MAX)
		usage_error("standard input: the value exceeds maximum bytes: max %d",
			    SECRET_VALUE_MAX);
	entry.name = name;
	entry.value = (ProtobufCBinaryData){ value.len, input };
	vault.entries = (Vault__Entry *[]){ &entry };
	vault.n_entries = 1;
	int fd = sealed_pack(&vault.base);
	explicit_bzero(input, sizeof(input));
	if (fd < 0)
		die("cannot seal the value: %s", strerror(-fd));
	return fd;
}

static void rotate(const char *sandbox, struct client **client, void *arg)
{
	struct rotation *rotation = arg;
	Rotate request = ROTATE__INIT;

	client_put_vault(*client, rotation->vault, &rotation->name, 1);
	const char *error = client_try(*client, &request.base, NULL, 0);
	if (error)
		say("%s: %s", sandbox, error);
	*(error ? &rotation->failed : &rotation->done) += 1;
}

/*
 * Even for root, only the caller's own sandboxes: any other user could name a secret alike, for a
 * host of their choosing, and wait for the value.
 */
static void rotate_if_own(const char *sandbox, struct client **client, void *arg)
{
	struct rotation *rotation = arg;
	const Description *description = *client ? sandbox_try_describe(*client) : NULL;

	if (*client && !description) {
		say("%s: %s", sandbox, ipc_error((*client)->ipc));
		rotation->failed++;
	}
	if (!description || description->sandbox->owner != geteuid())
		return;
	for (size_t i = 0; i < description->n_secrets; i++)
		if (strcmp(description->secrets[i], rotation->name) == 0)
			rotate(sandbox, client, arg);
}

int secret_main(int argc, char **argv)
{
	static const struct option options[] = { { "all", no_argument, NULL, 'a' }, { 0 } };
	bool all = false;

	while (next_option(argc, argv, "", options) != -1)
		all = true;
	expect_operands(argc, 3 - all, 3 - all);
	if (strcmp(argv[optind], "set") != 0)
		usage_error("secret has one action; write: policyctl secret set NAME VAR < FILE");

	struct rotation rotation = { .name = argv[argc - 1] };
	rotation.vault = seal_input(rotation.name);
	sandboxes_named(all ? NULL : argv[optind + 1], all ? rotate_if_own : rotate, &rotation);
	if (!rotation.done && !rotation.failed)
		die("none of your sandboxes has a secret %s", rotation.name);
	return rotation.failed > 0;
}
