/* policyctl update, allow and deny: each loads a whole policy and puts it in force in one step. */
#include <stdlib.h>
#include <unistd.h>

#include "common/sealed.h"
#include "policyctl/client.h"
#include "policyctl/load.h"
#include "policyctl/policyctl.h"
#include "policyctl/ports.h"

/* How often allow and deny start again when somebody else changed the policy meanwhile. */
#define ATTEMPTS 64

static bool refusable;

/* The loader exits by itself on a bad policy. */
static void reassure(void)
{
	if (refusable)
		say("update refused; the previous policy is still in force");
}

static struct loaded *load_over(struct client *client, struct load_flags *flags,
				const char *first_rule)
{
	const Description *description = client_describe(client);
	struct load_base base = { .defaults = client_map(client, DESCRIBED_DEFAULTS),
				  .policy = client_map(client, DESCRIBED_POLICY),
				  .document = client_map(client, DESCRIBED_DOCUMENT),
				  .template = client_map(client, DESCRIBED_TEMPLATE),
				  .valued = description->secrets,
				  .n_valued = description->n_secrets,
				  .first_rule = first_rule };

	refusable = true;
	struct loaded *loaded = load_policy(flags, &base);
	ports_send(client, loaded->policy, description->ports, description->n_ports);
	refusable = false;
	return loaded;
}

/* Returns only with an error, so that nobody waits for a large policy to be freed. */
static const char *try_update(struct client *client, struct load_flags *flags,
			      const char *first_rule)
{
	AUTO(loaded_free) struct loaded *loaded = load_over(client, flags, first_rule);
	Update update = UPDATE__INIT;

	client_put_vault(client, loaded->vault_fd, loaded->vault_names.items,
			 loaded->vault_names.count);
	update.replaces = client->description->generation;
	update.secrets = loaded->used_names.items;
	update.n_secrets = loaded->used_names.count;
	update.ports = loaded->policy->ports;
	update.n_ports = loaded->policy->n_ports;
	const char *error = client_try(client, &update.base,
				       (int[]){ loaded->policy_fd, loaded->document_fd }, 2);

	if (!error)
		exit(0);
	return error;
}

/* Only one rule is added again after a race; a whole policy was written for the one it replaces. */
static int change(const char *name, struct load_flags *flags, const char *first_rule)
{
	AUTO(client_free) struct client *client = client_open(name);

	atexit(reassure);
	for (int attempt = 0; attempt < (first_rule ? ATTEMPTS : 1); attempt++) {
		const char *error = try_update(client, flags, first_rule);

		if (strcmp(error, "changed") != 0)
			die("%s: %s", name, error);
	}
	die("%s: somebody else changed the sandbox meanwhile, so this update was not made", name);
}

int update_main(int argc, char **argv)
{
	static const struct option options[] = { LOAD_OPTIONS, { 0 } };
	struct load_flags flags = { 0 };

	for (int option; (option = next_option(argc, argv, "", options)) != -1;)
		load_take(&flags, option, optarg);
	expect_operands(argc, 1, 1);
	return change(argv[optind], &flags, NULL);
}

/* The command's own name is the rule's action. */
int first_rule_main(int argc, char **argv)
{
	expect_only_operands(argc, argv, 2);
	AUTO(free) char *rule = xasprintf("%s@%s", argv[0], argv[optind + 1]);
	return change(argv[optind], &(struct load_flags){ 0 }, rule);
}
