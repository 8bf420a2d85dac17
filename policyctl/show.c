/* policyctl list, show, flows and pins. */
#include <pwd.h>
#include <stdlib.h>
#include <time.h>

#include "common/policy/policy.h"
#include "common/sealed.h"
#include "policyctl/load.h"
#include "policyctl/output.h"
#include "policyctl/policyctl.h"
#include "policyctl/sandboxes.h"

static json_t *user_name(uid_t uid)
{
	static uid_t cached_uid;
	static json_t *cached;

	if (!cached || uid != cached_uid) {
		const struct passwd *user = getpwuid(uid);

		json_decref(cached);
		cached = user ? json_string(user->pw_name) : json_sprintf("%u", uid);
		cached_uid = uid;
	}
	return json_incref(cached);
}

static json_t *address_json(ProtobufCBinaryData wire)
{
	struct addr addr;

	return addr_from_wire(wire, &addr) ? json_null() : json_string(addr_text(&addr).text);
}

static json_t *time_json(time_t when)
{
	char text[sizeof("2000-01-01T00:00:00Z")];
	struct tm utc;

	if (!when || !gmtime_r(&when, &utc) || !strftime(text, sizeof(text), "%FT%TZ", &utc))
		return json_null();
	return json_string(text);
}

static json_t *summary(const char *name, const Description *description)
{
	static const Interface no_interface = INTERFACE__INIT;
	const Sandbox *sandbox = description->sandbox;
	const Interface *interface = sandbox->interface ? sandbox->interface : &no_interface;
	json_t *row = json_pack("{ss}", "name", name);
	json_t *labels = json_object();

	for (size_t i = 0; i < sandbox->n_labels; i++)
		json_object_set_new(labels, sandbox->labels[i]->key,
				    json_string(sandbox->labels[i]->value));
	json_object_set_new(row, "state", json_string(description->state));
	json_object_set_new(row, "owner", user_name(sandbox->owner));
	json_object_set_new(row, "uid", json_integer(sandbox->owner));
	json_object_set_new(row, "slot", json_integer(sandbox->slot));
	json_object_set_new(row, "address", address_json(interface->guest4));
	json_object_set_new(row, "gateway", address_json(interface->gateway4));
	json_object_set_new(row, "address6", address_json(interface->guest6));
	json_object_set_new(row, "gateway6", address_json(interface->gateway6));
	json_object_set_new(row, "mtu", json_integer(interface->mtu));
	json_object_set_new(row, "attachment", json_string(description->attachment));
	json_object_set_new(row, "generation", json_integer(description->generation));
	json_object_set_new(row, "created", time_json(description->created));
	json_object_set_new(row, "version", json_string(description->version));
	json_object_set_new(row, "pid", json_integer(description->pid));
	json_object_set_new(row, "labels", labels);
	return row;
}

static void add_summary(const char *name, struct client **client, void *rows)
{
	const Description *description = *client ? sandbox_try_describe(*client) : NULL;

	json_array_append_new(rows, description ? summary(name, description)
						: json_pack("{ss ss}", "name", name, "state",
							    *client ? "unresponsive" : "dead"));
}

int list_main(int argc, char **argv)
{
	bool json = output_flags(argc, argv);
	json_auto_t *rows = json_array();

	expect_operands(argc, 0, 0);
	sandboxes_each(add_summary, rows);
	output_rows(rows,
		    (const char *[]){ "name", "state", "owner", "slot", "address", "generation",
				      "attachment", NULL },
		    json);
	return 0;
}

static json_t *details(const char *name, const Description *description)
{
	json_t *row = summary(name, description);
	json_t *secrets = json_array();
	json_t *daemons = json_object();

	for (size_t i = 0; i < description->n_secrets; i++)
		json_array_append_new(secrets, json_string(description->secrets[i]));
	for (size_t i = 0; i < description->n_daemons; i++) {
		const DaemonState *daemon = description->daemons[i];

		json_object_set_new(daemons, role_name(daemon->role),
				    json_pack("{sI sI}", "pid", (json_int_t)daemon->pid, "starts",
					      (json_int_t)daemon->starts));
	}
	json_object_set_new(row, "secrets", secrets);
	json_object_set_new(row, "daemons", daemons);
	return row;
}

static void print_details(json_t *row, const Description *description)
{
	const char *key;
	const json_t *value;

	json_object_del(row, "daemons");
	json_object_foreach(row, key, value) {
		AUTO(free) char *cell = output_cell(value);

		printf("%-11s %s\n", key, cell);
	}
	for (size_t i = 0; i < description->n_daemons; i++) {
		const DaemonState *daemon = description->daemons[i];

		if (daemon->pid)
			printf("%-11s pid %u, start %u\n", role_name(daemon->role), daemon->pid,
			       daemon->starts);
		else
			printf("%-11s not running\n", role_name(daemon->role));
	}
}

static void print_compiled(const struct client *client, int which, const char *title)
{
	struct reader packed = client_map(client, which);
	AUTO(policy_free) struct policy *policy = NULL;

	if (!packed.len)
		return;
	if (policy_compile(packed, reader_of_text(""), &policy))
		die("%s: cannot read its policy", client->name);
	sealed_unmap(&packed);
	printf("\n%s", title);
	print_policy(stdout, policy_settings(policy));
}

/* The owner wrote it, and root may be the one who reads it. */
static void print_document(const struct client *client)
{
	struct reader text = client_map(client, DESCRIBED_DOCUMENT);
	json_auto_t *document = json_loadb((const char *)text.data, text.len, 0, NULL);

	sealed_unmap(&text);
	if (!document)
		die("%s: cannot read its policy", client->name);
	output_document(document);
}

int show_main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "json", no_argument, NULL, 'j' },
		{ "policy", no_argument, NULL, 'p' },
		{ 0 },
	};
	bool json = false, document = false;

	for (int option; (option = next_option(argc, argv, "", options)) != -1;)
		*(option == 'j' ? &json : &document) = true;
	expect_operands(argc, 1, 1);
	AUTO(client_free) struct client *client = client_open(argv[optind]);
	const Description *description = client_describe(client);
	json_auto_t *row = details(argv[optind], description);

	if (document) {
		print_document(client);
	} else if (json) {
		output_json(row);
	} else {
		print_details(row, description);
		print_compiled(client, DESCRIBED_POLICY, "");
		print_compiled(client, DESCRIBED_FLOOR,
			       "The operator's floor, which must also allow:\n");
	}
	return 0;
}

/* The first of `keys` orders the rows. */
static int print_query(int argc, char **argv, Query__Kind kind, const char *const *keys)
{
	bool json = output_flags(argc, argv);
	json_auto_t *rows = json_array();

	expect_operands(argc, 1, 1);
	client_query(argv[optind], kind, output_collect, rows);
	output_sort(rows, keys[0]);
	output_rows(rows, keys, json);
	return 0;
}

int flows_main(int argc, char **argv)
{
	return print_query(argc, argv, QUERY__KIND__FLOWS,
			   (const char *[]){ "id", "direction", "protocol", "guest_port", "address",
					     "port", "state", "age", "name", NULL });
}

int pins_main(int argc, char **argv)
{
	return print_query(argc, argv, QUERY__KIND__PINS,
			   (const char *[]){ "name", "address", "expires_in", NULL });
}
