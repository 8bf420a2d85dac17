/* policyctl env: what a guest needs to know, for a shell, microsandbox's agent or cloud-init. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/addr.h"
#include "policyctl/bundle.h"
#include "policyctl/client.h"
#include "policyctl/policyctl.h"

/* Where update-ca-certificates puts the guest's roots, with the sandbox's CA among them. */
#define GUEST_BUNDLE "/etc/ssl/certs/ca-certificates.crt"
#define IPV6_PREFIX 64

struct guest {
	const Sandbox *sandbox;
	const Policy *policy;
	json_t *variables;
};

static void set(json_t *variables, const char *name, const char *value)
{
	json_object_set_new(variables, name, json_string(value));
}

static const char *get(const struct guest *guest, const char *name)
{
	return json_string_value(json_object_get(guest->variables, name));
}

static void set_family(json_t *variables, int version, ProtobufCBinaryData guest_wire,
		       ProtobufCBinaryData gateway_wire, unsigned prefix)
{
	struct addr guest;
	struct addr gateway;

	if (addr_from_wire(guest_wire, &guest) || addr_from_wire(gateway_wire, &gateway))
		return;
	json_object_set_new(variables, version == 4 ? "POSTERN_IPV4" : "POSTERN_IPV6",
			    json_sprintf("%s/%u", addr_text(&guest).text, prefix));
	set(variables, version == 4 ? "POSTERN_GATEWAY4" : "POSTERN_GATEWAY6",
	    addr_text(&gateway).text);
}

static json_t *list_variables(const Interface *interface, const Policy *policy)
{
	AUTO_BUF struct buf mac = { 0 };
	json_t *variables = must(json_object());

	for (size_t i = 0; i < interface->mac.len; i++)
		buf_printf(&mac, "%s%02x", i ? ":" : "", interface->mac.data[i]);
	set(variables, "POSTERN_MAC", buf_text(&mac));
	json_object_set_new(variables, "POSTERN_MTU", json_sprintf("%u", interface->mtu));
	set_family(variables, 4, interface->guest4, interface->gateway4, interface->prefix4);
	set_family(variables, 6, interface->guest6, interface->gateway6, IPV6_PREFIX);
	for (size_t i = 0; i < policy->n_secrets; i++)
		set(variables, policy->secrets[i]->variable, policy->secrets[i]->placeholder);
	for (const char *const *name = bundle_variables; *name; name++)
		set(variables, *name, GUEST_BUNDLE);
	return variables;
}

/* A policy may come from a tenant, and a name cannot be quoted. */
static void check_shell_name(const char *name)
{
	size_t len = 0;

	while (isalnum((unsigned char)name[len]) || name[len] == '_')
		len++;
	if (!len || name[len] || isdigit((unsigned char)*name))
		die("a secret's variable has a name that a shell cannot take; use --json");
}

static void add_exports(struct buf *out, json_t *variables)
{
	const char *name;
	json_t *value;

	json_object_foreach(variables, name, value) {
		check_shell_name(name);
		buf_printf(out, "export %s='", name);
		for (const char *at = json_string_value(value); *at; at++)
			buf_printf(out, *at == '\'' ? "'\\%c'" : "%c", *at);
		buf_add_text(out, "'\n");
	}
}

/* For what starts no login shell. The file has no escapes, so it cannot hold every value. */
static void add_pam_lines(struct buf *out, json_t *variables)
{
	const char *name;
	json_t *value;

	json_object_foreach(variables, name, value)
		if (!strpbrk(json_string_value(value), "\"'#\\$`\r\n"))
			buf_printf(out, "%s=\"%s\"\n", name, json_string_value(value));
}

static void print_sh(const struct guest *guest)
{
	AUTO_BUF struct buf text = { 0 };

	add_exports(&text, guest->variables);
	fputs(buf_text(&text), stdout);
}

static void print_msb_family(const char *name, const char *address, const char *gateway)
{
	if (address)
		printf("%s=addr=%s,gw=%s,dns=%s\n", name, address, gateway, gateway);
}

static void print_msb(const struct guest *guest)
{
	printf("MSB_NET=iface=eth0,mac=%s,mtu=%s\n", get(guest, "POSTERN_MAC"),
	       get(guest, "POSTERN_MTU"));
	print_msb_family("MSB_NET_IPV4", get(guest, "POSTERN_IPV4"),
			 get(guest, "POSTERN_GATEWAY4"));
	print_msb_family("MSB_NET_IPV6", get(guest, "POSTERN_IPV6"),
			 get(guest, "POSTERN_GATEWAY6"));
	puts("MSB_HOST_ALIAS=host.microsandbox.internal");
}

static json_t *list_certificates(const struct guest *guest)
{
	AUTO_BUNDLE struct bundle bundle = { 0 };
	json_t *list = must(json_array());

	bundle_add_sandbox(&bundle, guest->sandbox, guest->policy, guest->policy->trust_host_cas);
	for (size_t i = 0; i < bundle.count; i++) {
		AUTO_BUF struct buf pem = { 0 };

		bundle_write_cert(bundle.certs[i], &pem);
		json_array_append_new(list, json_string(buf_text(&pem)));
	}
	return list;
}

static void print_object(json_t *object)
{
	json_dumpf(object, stdout, JSON_INDENT(2));
	putchar('\n');
}

/* JSON is YAML, and needs no thought about quoting. The addresses come by DHCP. */
static void print_cloud_init(const struct guest *guest)
{
	AUTO_BUF struct buf profile = { 0 };
	AUTO_BUF struct buf pam = { 0 };

	add_exports(&profile, guest->variables);
	add_pam_lines(&pam, guest->variables);
	json_auto_t *data =
		must(json_pack("{s:{s:o}, s:[{s:s, s:s}, {s:s, s:s, s:b}]}", "ca_certs", "trusted",
			       list_certificates(guest), "write_files", "path",
			       "/etc/profile.d/postern.sh", "content", buf_text(&profile), "path",
			       "/etc/environment", "content", buf_text(&pam), "append", true));
	puts("#cloud-config");
	print_object(data);
}

static void print_variables(const struct guest *guest)
{
	print_object(guest->variables);
}

typedef void printer(const struct guest *guest);

static printer *printer_for(const char *format)
{
	if (strcmp(format, "sh") == 0)
		return print_sh;
	if (strcmp(format, "msb") == 0)
		return print_msb;
	if (strcmp(format, "cloud-init") == 0)
		return print_cloud_init;
	usage_error("--format %s: choose sh, msb or cloud-init", format);
}

int env_main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "format", required_argument, NULL, 'f' },
		{ "json", no_argument, NULL, 'j' },
		{ 0 },
	};
	printer *print = NULL;

	for (int option; (option = next_option(argc, argv, "", options)) != -1;) {
		if (print)
			usage_error("give one of --format and --json, once");
		print = option == 'j' ? print_variables : printer_for(optarg);
	}
	expect_operands(argc, 1, 1);
	AUTO(client_free) struct client *client = client_open(argv[optind]);
	const Sandbox *sandbox = client_describe(client)->sandbox;
	const Policy *policy = client_policy(client);
	json_auto_t *variables = list_variables(sandbox->interface, policy);
	(print ?: print_sh)(&(struct guest){ sandbox, policy, variables });
	return 0;
}
