/* Random policies go through the loader and the engine, and must agree with the plain model. */
#include <stdlib.h>

#include "tests/unit/policy_fixture.h"
#include "tests/unit/policy_model.h"
#include "tests/unit/unit.h"

#define SEEDS 8
#define POLICIES 400
#define QUESTIONS 100

#define PICK(array) (array)[unit_random(&state, COUNT(array))]
#define ONE_IN(n) (unit_random(&state, n) == 0)
#define MAYBE(array) (ONE_IN(2) ? PICK(array) : 0)

static uint64_t state;

static const struct model_address addresses[] = {
	{ "203.0.113.9", "public", NULL },     { "203.0.113.9", "public", NULL },
	{ "203.0.113.200", "public", NULL },   { "198.51.100.10", "public", NULL },
	{ "2001:db8::5", "public", NULL },     { "64:ff9b::cb00:7109", "public", "203.0.113.9" },
	{ "10.1.2.3", "private", NULL },       { "2002:a01:203::1", "private", "10.1.2.3" },
	{ "fd00::1", "private", NULL },	       { "127.0.0.1", "loopback", NULL },
	{ "169.254.1.1", "link-local", NULL }, { "169.254.169.254", "meta", NULL },
	{ "224.0.0.251", "multicast", NULL },  { GATEWAY4, "host", NULL },
	{ HOSTS_OWN, "host", NULL },	       { "240.0.0.1", "never", NULL },
};
static const char *const names[] = { "example.com", "a.example.com", "b.a.example.com",
				     "badexample.com", "x.example.net" };
static const char *const patterns[] = { "example.com", "*.example.com", "a.example.com",
					"*.a.example.com", "x.example.net" };
static const char *const cidrs[] = {
	"0.0.0.0/0",	   "203.0.113.0/24",  "203.0.113.0/25", "203.0.113.9", "198.51.100.0/24",
	"10.0.0.0/8",	   "10.1.2.3",	      "127.0.0.0/8",	"127.0.0.1",   "169.254.0.0/16",
	"169.254.169.254", "[2001:db8::/32]", "[fd00::1]",	GATEWAY4,      HOSTS_OWN,
};
static const char *const groups[] = { "any",  "public", "private",   "loopback",
				      "meta", "host",	"multicast", "link-local" };
static const unsigned ports[] = { 22, 80, 80, 443, 443, 443, 8443 };
static const char *const methods[] = { "GET", "POST" };
static const char *const rule_paths[] = { "/*", "/v1*", "/v1/*", "/v1/a", "/v1/a/*", "/admin" };
static const struct model_path paths[] = {
	{ "/", "/" },
	{ "/v1", "/v1" },
	{ "/v1/a", "/v1/a" },
	{ "/v1/ab", "/v1/ab" },
	{ "/v1/a%2Fb", "/v1/a/b" },
	{ "/admin", "/admin" },
	{ "//%61dmin;x=1", "/admin" },
	{ "/v1/../admin", "/admin" },
};

static const char *random_host(void)
{
	return ONE_IN(2) ? PICK(patterns) : PICK(cidrs);
}

static struct model_rule random_rule(void)
{
	static const char *const directions[] = { "egress", "egress", "egress", "ingress", "any" };
	static const char *const protocols[] = { "any", "any",	  "any",   "tcp",
						 "udp", "icmpv4", "icmpv6" };
	struct model_rule rule = { .allow = ONE_IN(2) };

	rule.direction = PICK(directions);
	if (ONE_IN(16))
		return (struct model_rule){ rule.allow, rule.direction, "dns", "any", 0, 0 };
	rule.target = ONE_IN(3) ? PICK(groups) : random_host();
	rule.protocol =
		protocols[unit_random(&state, *rule.direction == 'e' ? COUNT(protocols) : 5)];
	if (ONE_IN(3)) {
		unsigned one = PICK(ports), other = PICK(ports);

		rule.low = MIN(one, other);
		rule.high = MAX(one, other);
	}
	return rule;
}

static struct model_request_rule random_request_rule(void)
{
	static const char *const schemes[] = { "https", "http" };
	struct model_request_rule rule = { .allow = !ONE_IN(3) };

	rule.sni = ONE_IN(4) ? PICK(patterns) : NULL;
	rule.host = ONE_IN(6) ? NULL : ONE_IN(3) ? random_host() : PICK(patterns);
	rule.scheme = rule.sni ? NULL : MAYBE(schemes);
	rule.method = MAYBE(methods);
	rule.path = MAYBE(rule_paths);
	rule.port = ONE_IN(4) ? PICK(ports) : 0;
	return rule;
}

static struct model random_model(bool is_floor)
{
	static const char *const defaults[] = { "allow", "deny", "deny", "public" };
	struct model model = { .is_floor = is_floor };

	for (size_t n = unit_random(&state, MODEL_LIST_MAX); model.n_rules < n;)
		model.rules[model.n_rules++] = random_rule();
	for (size_t n = ONE_IN(2) ? unit_random(&state, MODEL_LIST_MAX) : 0; model.n_requests < n;)
		model.requests[model.n_requests++] = random_request_rule();
	for (size_t n = unit_random(&state, 3); model.n_allow_out < n;)
		model.allow_out[model.n_allow_out++] = random_host();
	for (size_t n = unit_random(&state, 3); model.n_deny_out < n;)
		model.deny_out[model.n_deny_out++] = random_host();
	model.egress = PICK(defaults);
	model.ingress = ONE_IN(2);
	model.learn = !is_floor && ONE_IN(6);
	model.intercept = !is_floor && ONE_IN(3);
	model.bypass = is_floor ? NULL : MAYBE(patterns);
	model.unprotected = ONE_IN(5);
	model.may_be_private = MAYBE(patterns);
	return model;
}

static json_t *list_of(const char *const *items, size_t count)
{
	json_t *list = json_array();

	for (size_t i = 0; i < count; i++)
		json_array_append_new(list, json_string(items[i]));
	return list;
}

static json_t *token_of(const struct model_rule *rule)
{
	AUTO_BUF struct buf token = { 0 };

	buf_printf(&token, "%s:%s@%s:%s", rule->allow ? "allow" : "deny", rule->direction,
		   rule->target, rule->protocol);
	if (rule->low)
		buf_printf(&token, ":%u-%u", rule->low, rule->high);
	return json_string(buf_text(&token));
}

static json_t *object_of(const struct model_request_rule *rule)
{
	return json_pack("{s{ss? ss? ss? ss? so? so} s{sb}}", "match", "scheme", rule->scheme,
			 "sni", rule->sni, "host", rule->host, "path", rule->path, "port",
			 rule->port ? json_integer(rule->port) : NULL, "method",
			 list_of(&rule->method, rule->method != NULL), "action", "allow",
			 rule->allow);
}

static char *text_of(const struct model *model)
{
	json_auto_t *json = json_object();
	json_t *rules = json_array(), *requests = json_array();
	bool public = strcmp(model->egress, "public") == 0;

	for (size_t i = 0; i < model->n_rules; i++)
		json_array_append_new(rules, token_of(&model->rules[i]));
	for (size_t i = 0; i < model->n_requests; i++)
		json_array_append_new(requests, object_of(&model->requests[i]));
	json_put(json, "policy.rules", rules);
	json_put(json, "policy.default_egress", json_string(public ? "deny" : model->egress));
	json_put(json, "policy.default_ingress", json_string(model->ingress ? "allow" : "deny"));
	json_put(json, "net_profiles", list_of(&model->egress, public));
	json_put(json, "rules", requests);
	json_put(json, "allow_out", list_of(model->allow_out, model->n_allow_out));
	json_put(json, "deny_out", list_of(model->deny_out, model->n_deny_out));
	json_put(json, "dns.rebind_protection", json_boolean(!model->unprotected));
	json_put(json, "dns.allow_private",
		 list_of(&model->may_be_private, model->may_be_private != NULL));
	if (!model->is_floor) {
		json_put(json, "mode", json_string(model->learn ? "learn" : "enforce"));
		json_put(json, "tls.enabled", json_boolean(model->intercept));
		json_put(json, "tls.bypass", list_of(&model->bypass, model->bypass != NULL));
	}
	return json_dumps(json, JSON_COMPACT);
}

static struct model_flow random_flow(void)
{
	static const char *const protocols[] = { "tcp", "tcp", "tcp", "udp", "icmp" };
	static const Wire wires[] = { WIRE__OPAQUE, WIRE__TLS, WIRE__HTTP };
	struct model_flow flow = { .protocol = PICK(protocols) };

	flow.to = &addresses[unit_random(&state, ONE_IN(2) ? 4 : COUNT(addresses))];
	flow.ingress = *flow.protocol != 'i' && ONE_IN(8);
	flow.port = *flow.protocol == 'i' ? 0 : PICK(ports);
	for (size_t n = unit_random(&state, MODEL_PINS_MAX); flow.n_pins < n;)
		flow.pins[flow.n_pins++] = PICK(names);
	if (*flow.protocol == 't' && !flow.ingress)
		flow.wire = PICK(wires);
	if (flow.wire >= WIRE__TLS && !ONE_IN(5))
		flow.name = flow.n_pins && !ONE_IN(4) ? flow.pins[0] : PICK(names);
	return flow;
}

struct trial {
	struct model own, floor;
	bool has_floor;
	const struct policy *policy;
	const char *text, *floor_text;
};

static void expect(const struct trial *trial, const struct model_flow *flow, const char *what,
		   int engine, int model)
{
	if (engine != model)
		ck_abort_msg("%s: engine %d, model %d\n%s%s %s port %u wire %d name %s pins %s "
			     "%s\n%s\n%s",
			     what, engine, model, flow->ingress ? "ingress " : "", flow->protocol,
			     flow->to->text, flow->port, flow->wire, flow->name, flow->pins[0],
			     flow->pins[1], trial->text, trial->floor_text);
}

static enum outcome outcome_of(struct decision decision)
{
	if (decision.verdict == VERDICT_DENY)
		return OUTCOME_DENY;
	if (decision.no_dial)
		return OUTCOME_ONLY_403;
	return decision.verdict == VERDICT_ALLOW ? OUTCOME_ALLOW : OUTCOME_INSPECT;
}

static struct decision ask_engine(const struct trial *trial, const struct model_flow *flow,
				  Wire wire)
{
	struct hostname name = fixture_name(flow->name), pins[MODEL_PINS_MAX];
	const struct hostname *pointers[MODEL_PINS_MAX];
	struct flow_question question = {
		.ingress = flow->ingress,
		.protocol = *flow->protocol == 't'   ? PROTOCOL__TCP
			    : *flow->protocol == 'u' ? PROTOCOL__UDP
						     : PROTOCOL__ICMP,
		.to = { fixture_addr(flow->to->text), flow->port },
		.wire = wire,
		.name = wire == WIRE__UNSEEN ? NULL : &name,
		.pins = pointers,
		.n_pins = flow->n_pins,
	};

	for (size_t i = 0; i < flow->n_pins; i++) {
		pins[i] = fixture_name(flow->pins[i]);
		pointers[i] = &pins[i];
	}
	return policy_judge_flow(trial->policy, fixture_site(), &question);
}

static enum outcome ask_model(const struct trial *trial, const struct model_flow *flow)
{
	enum outcome own = model_flow(&trial->own, flow);
	enum outcome floor = trial->has_floor ? model_flow(&trial->floor, flow) : own;

	return MIN(own, floor);
}

/* A SYN is refused if no first bytes could pass, and skips tlsd only if all would. */
static void compare_syn(const struct trial *trial, struct model_flow flow)
{
	enum outcome best = OUTCOME_DENY, worst = OUTCOME_ALLOW;
	struct decision syn = ask_engine(trial, &flow, WIRE__UNSEEN);

	for (flow.wire = WIRE__OPAQUE; flow.wire <= WIRE__HTTP; flow.wire++) {
		for (size_t i = 0; i <= (flow.wire == WIRE__OPAQUE ? 0 : COUNT(names) + 1); i++) {
			flow.name = !i ? NULL : i > COUNT(names) ? "unheard.invalid" : names[i - 1];
			enum outcome outcome = ask_model(trial, &flow);
			best = MAX(best, outcome);
			worst = MIN(worst, outcome);
		}
	}
	expect(trial, &flow, "SYN", MIN(outcome_of(syn), OUTCOME_INSPECT),
	       MIN(best, OUTCOME_INSPECT));
	if (syn.verdict == VERDICT_ALLOW)
		expect(trial, &flow, "direct SYN", OUTCOME_ALLOW, worst);
}

static void compare_request(const struct trial *trial, const struct model_flow *flow)
{
	const struct model_path *path = &PICK(paths);
	const char *method = PICK(methods);
	struct hostname name = fixture_name(flow->name);
	struct endpoint to = { fixture_addr(flow->to->text), flow->port };
	struct addr_text address = endpoint_text(&to);
	struct request_question question = {
		.to = to,
		.tls = flow->wire == WIRE__TLS,
		.sni = flow->wire == WIRE__TLS ? &name : NULL,
		.authority = reader_of_text(flow->name ? flow->name : address.text),
		.method = reader_of_text(method),
		.target = reader_of_text(path->written),
	};

	for (size_t i = 0; i < flow->n_pins; i++)
		question.pinned |= flow->pins[i] == flow->name;
	expect(trial, flow, path->written,
	       policy_judge_request(trial->policy, &question).decision.verdict == VERDICT_INSPECT,
	       model_request(&trial->own, flow, method, path) &&
		       (!trial->has_floor || model_request(&trial->floor, flow, method, path)));
}

static void compare_lookup(const struct trial *trial, struct model_flow flow)
{
	flow.name = PICK(names);
	struct hostname name = fixture_name(flow.name);
	struct addr addr = fixture_addr(flow.to->text);
	const struct model *floor = trial->has_floor ? &trial->floor : &trial->own;
	const struct policy_site *site = fixture_site();

	expect(trial, &flow, "lookup",
	       outcome_of(policy_judge_lookup(trial->policy, site, &name, NULL, PROTOCOL__UDP)
				  .decision),
	       MIN(model_lookup(&trial->own, flow.name), model_lookup(floor, flow.name)));
	expect(trial, &flow, "answer",
	       policy_judge_answer(trial->policy, site, &name, &addr).verdict == VERDICT_ALLOW,
	       model_answer(&trial->own, flow.name, flow.to) &&
		       model_answer(floor, flow.name, flow.to));
}

static void ask_questions(const struct trial *trial, size_t *seen)
{
	for (int i = 0; i < QUESTIONS; i++) {
		struct model_flow flow = random_flow();
		enum outcome outcome = ask_model(trial, &flow);

		seen[outcome]++;
		expect(trial, &flow, "flow", outcome_of(ask_engine(trial, &flow, flow.wire)),
		       outcome);
		if (flow.wire == WIRE__OPAQUE)
			compare_syn(trial, flow);
		if (flow.wire >= WIRE__TLS)
			compare_request(trial, &flow);
		compare_lookup(trial, flow);
	}
}

START_TEST(the_engine_agrees_with_the_plain_model)
{
	size_t seen[OUTCOME_ALLOW + 1] = { 0 };

	state = _i + 1;
	for (int i = 0; i < POLICIES; i++) {
		struct trial trial = { .own = random_model(false) };

		trial.floor = random_model(true);
		trial.has_floor = ONE_IN(3);
		AUTO(free) char *text = text_of(&trial.own);
		AUTO(free) char *floor = trial.has_floor ? text_of(&trial.floor) : NULL;
		AUTO(policy_free) struct policy *policy = fixture_policy(text, floor);
		trial.policy = policy;
		trial.text = text;
		trial.floor_text = floor ? floor : "no floor";
		if (policy)
			ask_questions(&trial, seen);
	}
	for (size_t i = 0; i < COUNT(seen); i++)
		ck_assert_uint_gt(seen[i], 50);
}
END_TEST

void unit_add_tests(TCase *tests)
{
	tcase_add_loop_test(tests, the_engine_agrees_with_the_plain_model, 0, SEEDS);
}
