/*
 * policyctl check: puts to the engine the questions that the daemons would, in their order: the
 * lookup, its answer, the SYN, the first bytes, the request. It sends no packet.
 */
#include <stdlib.h>

#include "common/own_addrs.h"
#include "common/policy/policy.h"
#include "common/sealed.h"
#include "policyctl/client.h"
#include "policyctl/load.h"
#include "policyctl/policyctl.h"
#include "policyctl/probe.h"

/* Where a name is taken to lead if nothing says: a documentation address, so a public one. */
#define SOME_PUBLIC_ADDRESS "192.0.2.1"

struct pin {
	struct hostname name;
	struct addr addr;
};

struct pins {
	struct pin *items;
	size_t count;
};

struct check {
	struct probe probe;
	struct pins resolved; /* from --resolved: still to be judged */
	struct pins pins;
	struct policy *policy;
	struct policy_site site;
	const char *sandbox;
	bool json;

	const char *step;
	struct decision decision;
	struct buf fix;
};

const char check_help[] =
	"TARGET\n"
	"  tcp://HOST:PORT  udp://HOST:PORT  icmp://HOST  dns:NAME  http://...  https://...\n"
	"PROBE\n"
	"  --resolved NAME=ADDR   the guest looked NAME up and was told ADDR; repeatable\n"
	"  --sni NAME             the first bytes are TLS for NAME\n"
	"  --method METHOD        of the request (GET)\n"
	"  --ingress              HOST is a peer, and PORT the guest's\n";

static void add_pin(struct pins *pins, const struct hostname *name, const struct addr *addr)
{
	pins->items = xreallocarray(pins->items, pins->count + 1, sizeof(*pins->items));
	pins->items[pins->count++] = (struct pin){ *name, *addr };
}

static const struct pin *find_pin(const struct pins *pins, const struct hostname *name)
{
	for (size_t i = 0; i < pins->count; i++)
		if (hostname_equal(&pins->items[i].name, name))
			return &pins->items[i];
	return NULL;
}

/* Records the step, and returns whether the guest gets past it. */
static bool passes(struct check *check, const char *step, struct decision decision)
{
	check->step = step;
	check->decision = decision;
	check->fix.len = 0;
	return decision.verdict != VERDICT_DENY && decision.verdict != VERDICT_FORBID;
}

/* One bad address spoils the whole answer. */
static bool take_answer(struct check *check, const struct hostname *name)
{
	const struct pin *first = check->resolved.items, *end = first + check->resolved.count;

	for (const struct pin *pin = first; pin < end; pin++) {
		if (!hostname_equal(&pin->name, name))
			continue;
		struct decision decision =
			policy_judge_answer(check->policy, &check->site, name, &pin->addr);
		if (decision.verdict != VERDICT_DENY)
			continue;
		if (!passes(check, "answer", decision) && decision.obstacle == OBSTACLE_RULE)
			policy_fix_answer(&check->site, name, &pin->addr, &check->fix);
		return false;
	}
	for (const struct pin *pin = first; pin < end; pin++)
		if (hostname_equal(&pin->name, name))
			add_pin(&check->pins, name, &pin->addr);
	return true;
}

/* Pins the answer, and gives the address that the guest would use. */
static bool look_up(struct check *check, const struct hostname *name, struct addr *addr)
{
	struct lookup_decision lookup =
		policy_judge_lookup(check->policy, &check->site, name, NULL, PROTOCOL__UDP);
	const struct pin *known = find_pin(&check->resolved, name);

	if (!passes(check, "lookup", lookup.decision)) {
		policy_fix_lookup(name, &lookup.decision, &check->fix);
		return false;
	}
	if (lookup.n_fixed) {
		*addr = lookup.fixed[0];
	} else if (known) {
		*addr = known->addr;
		return take_answer(check, name);
	} else if ((known = find_pin(&check->pins, name))) {
		*addr = known->addr;
	} else {
		addr_parse(SOME_PUBLIC_ADDRESS, addr);
	}
	add_pin(&check->pins, name, addr);
	return true;
}

static void judge_request(struct check *check, const struct flow_question *flow)
{
	const struct probe *probe = &check->probe;
	struct request_question request = {
		.to = flow->to,
		.tls = flow->wire == WIRE__TLS,
		.sni = flow->wire == WIRE__TLS ? flow->name : NULL,
		.authority = probe->authority,
		.pinned = probe->name.len, /* it was just looked up */
		.method = reader_of_text(probe->method),
		.target = reader_of_text(probe->path),
	};
	struct decision of_flow = check->decision;

	/* As with curl --connect-to, the address only says where to connect. */
	if (probe->sni.len && !probe->name.len)
		request.authority = reader_of_text(probe->sni.text);
	struct request_decision judged = policy_judge_request(check->policy, &request);
	if (!passes(check, "request", judged.decision)) {
		policy_fix_request(&request, &judged, &check->fix);
	} else if (of_flow.no_dial) {
		of_flow.verdict = VERDICT_FORBID;
		passes(check, "request", of_flow);
	} else if (!judged.by_rule) {
		passes(check, "flow", of_flow);
	}
}

static bool judge_service(struct check *check, const struct flow_question *flow)
{
	static const struct decision decisions[] = {
		[SERVICE_DNS] = { VERDICT_ALLOW, .reason = "each lookup is judged; try dns:NAME" },
		[SERVICE_DNS_OVER_TLS] = { VERDICT_INSPECT,
					   .reason = "each lookup is judged; try dns:NAME" },
		[SERVICE_BLOCKED] = { VERDICT_DENY, .reason = "it would go round the DNS rules" },
	};
	enum service service = policy_service(check->policy, flow->protocol, flow->to.port);
	struct decision decision = decisions[service];

	if (service == SERVICE_NONE || flow->ingress)
		return false;
	decision.rule = "name service";
	decision.origin = "built in";
	passes(check, "flow", decision);
	return true;
}

static void judge_flow(struct check *check, const struct addr *addr)
{
	const struct probe *probe = &check->probe;
	AUTO(free) const struct hostname **names = xcalloc(check->pins.count + 1, sizeof(*names));
	struct flow_question flow = { .ingress = probe->ingress,
				      .protocol = probe->protocol,
				      .to = { *addr, probe->port },
				      .pins = names };

	for (size_t i = 0; i < check->pins.count; i++)
		if (addr_equal(&check->pins.items[i].addr, addr))
			names[flow.n_pins++] = &check->pins.items[i].name;
	if (judge_service(check, &flow))
		return;
	bool open = passes(check, "flow", policy_judge_flow(check->policy, &check->site, &flow));
	bool peek = check->decision.verdict == VERDICT_PEEK;
	flow.wire = probe->wire;
	flow.name = probe->sni.len ? &probe->sni : &probe->name;
	if (peek)
		open = passes(check, "flow", policy_judge_flow(check->policy, &check->site, &flow));
	if (!open)
		policy_fix_flow(&check->site, &flow, &check->decision, &check->fix);
	else if (probe->path && peek &&
		 (flow.wire == WIRE__HTTP || check->decision.verdict == VERDICT_INSPECT))
		judge_request(check, &flow);
}

static void judge(struct check *check)
{
	const struct probe *probe = &check->probe;
	struct addr addr = probe->addr, unused;
	const struct pins resolved = check->resolved;

	for (size_t i = 0; i < resolved.count; i++) {
		const struct pin pin = resolved.items[i];

		if (find_pin(&resolved, &pin.name) == &resolved.items[i])
			look_up(check, &pin.name, &unused);
	}
	if ((!probe->name.len || look_up(check, &probe->name, &addr)) && !probe->lookup)
		judge_flow(check, &addr);
}

static void print_json(struct check *check, const char *word)
{
	const char *const fields[][2] = {
		{ "verdict", word },
		{ "rule", check->decision.rule },
		{ "origin", check->decision.origin },
		{ "step", check->step },
		{ "reason", check->decision.reason },
		{ "fix", check->fix.len ? buf_text(&check->fix) : NULL },
	};
	json_auto_t *object = json_object();

	for (size_t i = 0; i < COUNT(fields); i++)
		json_object_set_new(object, fields[i][0], json_string(fields[i][1]) ?: json_null());
	json_dumpf(object, stdout, JSON_ENSURE_ASCII);
	putchar('\n');
}

static int print_result(struct check *check)
{
	static const char *const words[] = { [VERDICT_DENY] = "deny",
					     [VERDICT_FORBID] = "forbid",
					     [VERDICT_ALLOW] = "allow",
					     [VERDICT_INSPECT] = "inspect" };
	const struct decision *decision = &check->decision;
	AUTO(free)
	char *line = xasprintf("%s %s (%s): %s: %s", words[decision->verdict], decision->rule,
			       decision->origin, check->step, decision->reason);

	if (check->json) {
		print_json(check, words[decision->verdict]);
	} else {
		make_inert(line);
		puts(line);
		if (check->fix.len)
			printf("to allow it: %s\n", buf_text(&check->fix));
	}
	return decision->verdict == VERDICT_DENY || decision->verdict == VERDICT_FORBID
		       ? EXIT_DENIED
		       : 0;
}

static void compile(struct check *check, int policy_fd, int floor_fd)
{
	struct reader packed, floor = reader_of("", 0);

	if (sealed_map(policy_fd, POLICY_PACKED_MAX, &packed) ||
	    (floor_fd >= 0 && sealed_map(floor_fd, POLICY_PACKED_MAX, &floor)) ||
	    policy_compile(packed, floor, &check->policy))
		die("the policy is malformed");
	sealed_unmap(&packed);
	sealed_unmap(&floor);
}

static void on_pin(json_t *row, void *arg)
{
	const char *name = json_string_value(json_object_get(row, "name"));
	const char *address = json_string_value(json_object_get(row, "address"));
	struct pin pin;

	if (name && address && !hostname_from_wire(name, &pin.name) &&
	    !addr_parse(address, &pin.addr))
		add_pin(arg, &pin.name, &pin.addr);
}

static void take_resolved(struct check *check, const char *text)
{
	size_t len = strcspn(text, "=");
	struct hostname name;
	struct endpoint to;

	if (hostname_parse(reader_of(text, len), &name) || !text[len] ||
	    endpoint_parse(text + len + 1, 0, &to) || to.port)
		usage_error("--resolved: write NAME=ADDR, as in api.example.com=203.0.113.7");
	add_pin(&check->resolved, &name, &to.addr);
}

static void take_arguments(struct check *check, struct load_flags *flags, int argc, char **argv)
{
	static const struct option options[] = {
		LOAD_OPTIONS,
		{ "sandbox", required_argument, NULL, 'b' },
		{ "resolved", required_argument, NULL, 'r' },
		{ "sni", required_argument, NULL, 's' },
		{ "method", required_argument, NULL, 'm' },
		{ "ingress", no_argument, NULL, 'i' },
		{ "json", no_argument, NULL, 'j' },
		{ 0 },
	};
	const char *sni = NULL;

	for (int option; (option = next_option(argc, argv, "", options)) != -1;) {
		if (option == 'b') {
			check->sandbox = optarg;
		} else if (option == 'r') {
			take_resolved(check, optarg);
		} else if (option == 's') {
			sni = optarg;
		} else if (option == 'm') {
			check->probe.method = optarg;
		} else if (option == 'i') {
			check->probe.ingress = true;
		} else if (option == 'j') {
			check->json = true;
		} else {
			load_take(flags, option, optarg);
		}
	}
	expect_operands(argc, 1, 1);
	if (check->sandbox && flags->count)
		usage_error("--sandbox uses that sandbox's policy; leave out the policy's flags");
	probe_parse(&check->probe, argv[optind], sni);
}

int check_main(int argc, char **argv)
{
	AUTO(client_free) struct client *client = NULL;
	AUTO(loaded_free) struct loaded *loaded = NULL;
	AUTO_BUF struct buf own = { 0 };
	struct load_flags flags = { 0 };
	struct check check = { 0 };

	take_arguments(&check, &flags, argc, argv);
	if (check.sandbox) {
		client = client_open(check.sandbox);
		check.site.interface = client_describe(client)->sandbox->interface;
		compile(&check, client->fds[DESCRIBED_POLICY], client->fds[DESCRIBED_FLOOR]);
		client_query(check.sandbox, QUERY__KIND__PINS, on_pin, &check.pins);
	} else {
		loaded = load_policy(&flags, &(struct load_base){ .dry = true });
		check.site.interface = load_interface(loaded, 0, true, true);
		compile(&check, loaded->policy_fd, -1);
	}
	if (own_addrs_read(&own))
		die("cannot list the host's addresses");
	check.site.host_addrs = (const struct addr *)own.data;
	check.site.n_host_addrs = own.len / sizeof(struct addr);
	judge(&check);
	int status = print_result(&check);
	policy_free(check.policy);
	buf_free(&check.fix);
	free(check.probe.path);
	free(check.resolved.items);
	free(check.pins.items);
	return status;
}
