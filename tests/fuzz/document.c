/*
 * Policies, from JSON or tokens to verdicts. An input is steps parted by "~~":
 *
 *	j JSON, d JSON	the policy file; the operator's defaults
 *	t TOKEN		a rule from the command line
 *	f JSON		the floor
 *	b		build the policy
 *	p AT BYTES	overwrite a part of the packed policy, as a sandbox's owner could
 *	m FIELDS...	pack a made-up Policy instead
 *	q, l, r		ask about a flow, a lookup or a request
 */
#include "common/document/document.h"
#include "common/document/operator.h"
#include "common/sealed.h"
#include "tests/fuzz/fuzz.h"

struct state {
	struct document doc;
	json_t *flags;
	struct buf packed, floor;
	struct policy *policy, *floorless;
};

static void compile(struct state *state)
{
	policy_free(MOVE(state->policy));
	policy_free(MOVE(state->floorless));
	if (policy_compile(buf_reader(&state->packed), reader_of("", 0), &state->floorless) == 0)
		EXPECT(policy_compile(buf_reader(&state->packed), buf_reader(&state->floor),
				      &state->policy) == 0);
}

static void build(struct state *state)
{
	document_set_layer(&state->doc, LAYER_FLAGS, "flags", state->flags);
	const Policy *policy = document_build(&state->doc, NULL);

	EXPECT(!policy != !state->doc.error);
	if (!policy)
		return;
	buf_free(&state->packed);
	fuzz_pack(&policy->base, &state->packed);
	compile(state);
	EXPECT(state->policy);
	json_decref(document_request(&state->doc));
}

static void set_floor(struct state *state, struct reader text)
{
	json_auto_t *json = json_loadb((const char *)text.data, text.len, 0, NULL);
	AUTO(free) char *error = NULL;
	AUTO_FD int fd = json_is_object(json) ? document_compile_floor(json, &error) : -1;
	struct reader packed;

	if (fd < 0)
		return;
	EXPECT(sealed_map(fd, POLICY_PACKED_MAX, &packed) == 0);
	buf_free(&state->floor);
	buf_add(&state->floor, packed.data, packed.len);
	sealed_unmap(&packed);
}

static bool passes(const struct decision *decision)
{
	EXPECT(decision->rule && decision->reason);
	return decision->verdict == VERDICT_ALLOW ||
	       (decision->verdict == VERDICT_INSPECT && !decision->no_dial);
}

static void ask_flow(const struct state *state, const struct policy_site *site, struct reader rest)
{
	AUTO_BUF struct buf fix = { 0 };
	struct hostname name;
	const struct hostname *pin = &name;
	struct flow_question flow = { .name = &name, .pins = &pin };

	flow.to.addr = fuzz_addr(&rest);
	flow.to.port = fuzz_number(&rest);
	flow.protocol = fuzz_pick(&rest, PROTOCOL__ICMP + 1);
	flow.wire = fuzz_pick(&rest, WIRE__HTTP + 1);
	flow.ingress = fuzz_pick(&rest, 2);
	flow.n_pins = fuzz_pick(&rest, 2);
	flow.n_pins &= hostname_parse(rest, &name) == 0;
	struct decision decision = policy_judge_flow(state->policy, site, &flow);
	struct decision floorless = policy_judge_flow(state->floorless, site, &flow);

	EXPECT(!passes(&decision) || floorless.verdict > VERDICT_FORBID);
	if (decision.verdict <= VERDICT_FORBID)
		policy_fix_flow(site, &flow, &decision, &fix);
	EXPECT(policy_judge_open_flow(state->policy, site, &flow).verdict != VERDICT_PEEK);
}

static void ask_lookup(const struct state *state, const struct policy_site *site,
		       struct reader rest)
{
	AUTO_BUF struct buf fix = { 0 };
	struct addr addr = fuzz_addr(&rest);
	const struct addr *server = fuzz_pick(&rest, 2) ? &addr : NULL;
	struct hostname name;

	if (hostname_parse(rest, &name))
		return;
	struct decision decision =
		policy_judge_lookup(state->policy, site, &name, server, PROTOCOL__UDP).decision;
	struct decision floorless =
		policy_judge_lookup(state->floorless, site, &name, server, PROTOCOL__UDP).decision;

	if (passes(&decision))
		EXPECT(passes(&floorless));
	else
		policy_fix_lookup(&name, &decision, &fix);
	if (policy_judge_answer(state->policy, site, &name, &addr).verdict == VERDICT_DENY)
		policy_fix_answer(site, &name, &addr, &fix);
	policy_mentions(state->policy, &name);
}

static void ask_request(const struct state *state, struct reader rest)
{
	AUTO_BUF struct buf fix = { 0 };
	struct hostname sni;
	struct request_question request = { .sni = &sni, .pinned = true };

	request.to.addr = fuzz_addr(&rest);
	request.to.port = fuzz_number(&rest);
	request.tls = fuzz_pick(&rest, 2);
	hostname_parse(fuzz_word(&rest), &sni);
	request.authority = fuzz_word(&rest);
	request.method = fuzz_word(&rest);
	request.target = rest;
	struct request_decision decision = policy_judge_request(state->policy, &request);
	struct request_decision floorless = policy_judge_request(state->floorless, &request);

	if (passes(&decision.decision))
		EXPECT(passes(&floorless.decision));
	else
		policy_fix_request(&request, &decision, &fix);
	policy_needs_secretd(state->policy, &sni, &request.to, request.tls);
}

static void step(struct state *state, uint8_t letter, struct reader rest)
{
	const struct policy_site site = { .interface = sample_interface() };
	AUTO_ARENA struct arena arena = { 0 };

	if (letter == 'j' || letter == 'd') {
		document_parse_layer(&state->doc, letter == 'j' ? LAYER_FILE : LAYER_DEFAULTS,
				     "file", rest);
	} else if (letter == 't') {
		if (!json_at(state->flags, "net_rules"))
			json_put(state->flags, "net_rules", json_array());
		json_array_append_new(json_at(state->flags, "net_rules"),
				      json_string(arena_copy(&arena, rest)));
	} else if (letter == 'f') {
		set_floor(state, rest);
	} else if (letter == 'b' && !state->doc.compiled) {
		build(state);
	} else if (letter == 'p' && state->packed.len) {
		size_t at = reader_u16(&rest) % state->packed.len;

		reader_copy(&rest, state->packed.data + at, MIN(rest.len, state->packed.len - at));
		compile(state);
	} else if (letter == 'm') {
		buf_free(&state->packed);
		fuzz_pack(fuzz_message(&arena, &policy__descriptor, &rest, NULL), &state->packed);
		compile(state);
	} else if (letter == 'q' && state->policy) {
		ask_flow(state, &site, rest);
	} else if (letter == 'l' && state->policy) {
		ask_lookup(state, &site, rest);
	} else if (letter == 'r' && state->policy) {
		ask_request(state, rest);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct state state = { .flags = json_object() };

	for (struct reader input = reader_of(data, size); input.len;) {
		struct reader rest = fuzz_part(&input);
		uint8_t letter = reader_u8(&rest);

		step(&state, letter, rest);
	}
	document_interface(&state.doc, size, true, true);
	document_free(&state.doc);
	json_decref(state.flags);
	buf_free(&state.packed);
	buf_free(&state.floor);
	policy_free(state.policy);
	policy_free(state.floorless);
	return 0;
}
