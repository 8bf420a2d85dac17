/* The POLICY flags, as the keys that they are short for. */
#include <ctype.h>
#include <stdlib.h>

#include "policyctl/loader.h"
#include "policyctl/policyctl.h"

const char load_help[] =
	"POLICY\n"
	"  --policy FILE          a policy document; see postern-policy(5)\n"
	"  --template FILE        a document beneath the policy\n"
	"  --net-rule TOKEN,...   allow|deny[:DIRECTION]@TARGET[:PROTO[:PORTS]], judged first\n"
	"  --net PROFILE,...      the default: public, private, host, all or none\n"
	"  --secret VAR@HOST,...  the guest gets a placeholder, and HOST the value of $VAR\n"
	"  --publish [ADDR:]HOSTPORT:GUESTPORT[/udp]\n"
	"  --dns ADDR[:PORT]      a resolver to use in place of the host's\n"
	"  --upstream-ca FILE     trust this CA for origins too\n"
	"  --mtu N                of the guest's link\n"
	"  --allow-sources        let documents read secrets from files and variables\n";

bool load_take(struct load_flags *flags, int option, const char *argument)
{
	if (option < LOAD_OPTION_POLICY || option > LOAD_OPTION_ALLOW_SOURCES)
		return false;
	flags->list = xreallocarray(flags->list, flags->count + 1, sizeof(*flags->list));
	flags->list[flags->count++] = (struct load_flag){ option, argument };
	return true;
}

static json_t *text_of(const char *flag, const char *text)
{
	json_t *json = json_string(text);

	if (!json)
		usage_error("%s: the argument is not UTF-8", flag);
	return json;
}

static json_t *list_at(json_t *json, const char *path)
{
	if (!json_at(json, path))
		json_put(json, path, json_array());
	return json_at(json, path);
}

static void add_text(json_t *list, const char *flag, char *item)
{
	json_array_append_new(list, text_of(flag, item));
}

/* A bare HOST is one more for the variable before it. A mistake may be a key: never quote it. */
static void add_secret(json_t *list, const char *flag, char *item)
{
	json_t *secret = json_array_get(list, json_array_size(list) - 1);
	char *at = strchr(item, '@');

	if (strchr(item, '=') || (!at && (!secret || !strchr(item, '.'))))
		usage_error("%s: write VAR@HOST, as in KEY@api.example.com; the value is read from "
			    "the variable VAR",
			    flag);
	if (at) {
		*at = '\0';
		json_auto_t *variable = text_of(flag, item);

		secret = json_pack("{sO s{ss sO} s[]}", "env_var", variable, "source", "kind",
				   "env", "var", variable, "allowed_hosts");
		json_array_append_new(list, secret);
	}
	add_text(json_at(secret, "allowed_hosts"), flag, at ? at + 1 : item);
}

/* Cuts the port after the last colon off `text`, and returns it, or 0. */
static json_int_t cut_port(char *text)
{
	char *colon = strrchr(text, ':');
	uint64_t port = 0;

	if (number_parse(colon ? colon + 1 : text, UINT16_MAX, &port))
		return 0;
	*(colon ? colon : text) = '\0';
	return port;
}

static void add_port(json_t *list, const char *flag, char *item)
{
	AUTO(free) char *bind = xstrdup(item);
	char *protocol = strchr(bind, '/');

	if (protocol)
		*protocol++ = '\0';
	json_int_t guest_port = cut_port(bind), host_port = cut_port(bind);
	if (!guest_port || !host_port ||
	    (protocol && strcmp(protocol, "tcp") != 0 && strcmp(protocol, "udp") != 0))
		usage_error("%s: \"%s\" is not [ADDR:]HOSTPORT:GUESTPORT[/udp], as in 8080:80",
			    flag, item);
	json_array_append_new(list, json_pack("{sI sI ss? so?}", "host_port", host_port,
					      "guest_port", guest_port, "protocol", protocol,
					      "host_bind", *bind ? text_of(flag, bind) : NULL));
}

static const struct list_flag {
	int option;
	const char *name, *path;
	void (*add)(json_t *list, const char *flag, char *item);
} list_flags[] = {
	{ LOAD_OPTION_NET_RULE, "--net-rule", "net_rules", add_text },
	{ LOAD_OPTION_NET, "--net", "net_profiles", add_text },
	{ LOAD_OPTION_SECRET, "--secret", "secrets.secrets", add_secret },
	{ LOAD_OPTION_PUBLISH, "--publish", "ports", add_port },
	{ LOAD_OPTION_DNS, "--dns", "dns.nameservers", add_text },
};

static void add_items(json_t *json, const struct list_flag *flag, const char *argument)
{
	AUTO(free) char *copy = xstrdup(argument);
	json_t *list = list_at(json, flag->path);

	for (char *rest = copy, *item; (item = strsep(&rest, ","));) {
		item += strspn(item, " \t\r\n");
		for (char *end = strchr(item, '\0'); end > item && isspace((uint8_t)end[-1]);)
			*--end = '\0';
		if (*item)
			flag->add(list, flag->name, item);
	}
	/* An empty --net-rule closes the default; an empty --net must not leave it open. */
	if (!json_array_size(list) && flag->option != LOAD_OPTION_NET_RULE)
		usage_error("%s: the argument is empty", flag->name);
}

static void take_file(const char **file, const char *flag, const char *argument)
{
	if (*file)
		usage_error("%s is given twice; use one --policy over one --template", flag);
	*file = argument;
}

static void take_flag(struct loader *loader, json_t *json, const struct load_flag *flag)
{
	uint64_t mtu;

	switch (flag->option) {
	case LOAD_OPTION_POLICY:
		take_file(&loader->files[LAYER_FILE], "--policy", flag->argument);
		break;
	case LOAD_OPTION_TEMPLATE:
		take_file(&loader->files[LAYER_TEMPLATE], "--template", flag->argument);
		break;
	case LOAD_OPTION_UPSTREAM_CA:
		json_array_append_new(list_at(json, "tls.upstream_ca_cert"),
				      text_of("--upstream-ca", flag->argument));
		break;
	case LOAD_OPTION_MTU:
		if (number_parse(flag->argument, MTU_MAX, &mtu) || mtu < MTU_MIN)
			usage_error("--mtu: give a number from %d to %d", MTU_MIN, MTU_MAX);
		json_put(json, "interface.mtu", json_integer(mtu));
		break;
	case LOAD_OPTION_ALLOW_SOURCES:
		loader->allow_sources = true;
		break;
	default:
		for (size_t i = 0; i < COUNT(list_flags); i++)
			if (list_flags[i].option == flag->option)
				add_items(json, &list_flags[i], flag->argument);
	}
}

json_t *flags_to_json(struct loader *loader, const struct load_flags *flags)
{
	json_t *json = json_object();

	for (size_t i = 0; i < flags->count; i++)
		take_flag(loader, json, &flags->list[i]);
	if (loader->base->first_rule)
		json_put(json, "overrides",
			 json_pack("[o]", text_of("the rule", loader->base->first_rule)));
	if (json_at(json, "net_rules") && !json_at(json, "net_profiles") &&
	    !loader->files[LAYER_FILE] && !loader->files[LAYER_TEMPLATE] &&
	    !loader->base->template.len)
		json_put(json, "allow_internet_access", json_false());
	return json;
}
