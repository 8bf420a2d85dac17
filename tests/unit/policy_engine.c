/* What the model does not cover: edges, resolvers, aliases, open flows, odd requests. */
#include <errno.h>
#include <stdlib.h>

#include "common/document/operator.h"
#include "common/policy/group.h"
#include "common/policy/path.h"
#include "common/sort.h"
#include "tests/unit/policy_fixture.h"
#include "tests/unit/unit.h"

#define TOKENS(list) "{'allow_internet_access': false, 'net_rules': [" list "]}"
#define FLOOR(egress, list)                                                                        \
	"{'policy': {'default_egress': '" egress "', 'default_ingress': 'allow', 'rules': [" list  \
	"]}}"
#define RULE(match, allow) "{'match': {" match "}, 'action': {'allow': " #allow "}}"
#define API "api.example.com"
#define ON_API "'host': '" API "'"

static const struct {
	const char *address;
	enum group group;
} classified[] = {
	{ "9.255.255.255", GROUP_PUBLIC },
	{ "10.0.0.0", GROUP_PRIVATE },
	{ "100.63.255.255", GROUP_PUBLIC },
	{ "100.127.255.255", GROUP_PRIVATE },
	{ "100.128.0.0", GROUP_PUBLIC },
	{ "100.100.100.200", GROUP_META },
	{ "172.31.255.255", GROUP_PRIVATE },
	{ "172.32.0.0", GROUP_PUBLIC },
	{ "192.168.255.255", GROUP_PRIVATE },
	{ "198.19.255.255", GROUP_PRIVATE },
	{ "198.20.0.0", GROUP_PUBLIC },
	{ "169.254.170.2", GROUP_META },
	{ "169.254.170.3", GROUP_LINK_LOCAL },
	{ "239.255.255.255", GROUP_MULTICAST },
	{ "240.0.0.0", GROUP_UNROUTED },
	{ "0.255.255.255", GROUP_UNROUTED },
	{ "::", GROUP_UNROUTED },
	{ "::1", GROUP_LOOPBACK },
	{ "127.0.0.1", GROUP_LOOPBACK },
	{ "fd00:ec2::254", GROUP_META },
	{ "febf::1", GROUP_LINK_LOCAL },
	{ "fec0::1", GROUP_PRIVATE },
	{ "ff02::1", GROUP_MULTICAST },
	{ "2002:a9fe:a9fe::", GROUP_META },
	{ "64:ff9b::7f00:1", GROUP_LOOPBACK },
	{ "64:ff9b:1::a00:1", GROUP_PRIVATE },
	{ "64:ff9b::c633:6401", GROUP_HOST },
	{ GATEWAY6, GROUP_HOST },
	{ "192.0.0.8", GROUP_STAND_IN },
	{ "192.0.2.1", GROUP_PUBLIC },
};

START_TEST(each_address_has_its_group)
{
	struct addr addr = fixture_addr(classified[_i].address);

	ck_assert_str_eq(group_name(group_classify(fixture_site(), &addr).group),
			 group_name(classified[_i].group));
}
END_TEST

#define REFUSED (-1)

static const struct {
	const char *claim, *policy, *floor, *name, *server;
	int route;
} lookups[] = {
	{ "a picked resolver gets unmentioned names under a closed default",
	  TOKENS("'allow@203.0.113.53:udp:53'"), NULL, API, "203.0.113.53", LOOKUP_FORWARD },
	{ "but not a mentioned one", TOKENS("'allow@203.0.113.53', 'allow@" API "'"), NULL, API,
	  "203.0.113.53", LOOKUP_RESOLVE },
	{ "nor a denied one", TOKENS("'allow@203.0.113.53', 'deny@" API "'"), NULL, API,
	  "203.0.113.53", REFUSED },
	{ "nor a secret's host", "{'secrets': [{'env_var': 'K', 'allowed_hosts': ['" API "']}]}",
	  NULL, API, "203.0.113.53", LOOKUP_RESOLVE },
	{ "nor any behind deny@dns", TOKENS("'deny@dns', 'allow@203.0.113.53'"), NULL, API,
	  "203.0.113.53", REFUSED },
	{ "a resolver that is not allowed is not asked", TOKENS("'allow@dns'"), NULL, API,
	  "203.0.113.53", LOOKUP_RESOLVE },
	{ "nor one that the floor denies", "{}", FLOOR("allow", "'deny@203.0.113.53'"), API,
	  "203.0.113.53", LOOKUP_RESOLVE },
	{ "the gateway is the configured resolvers", TOKENS("'allow@any'"), NULL, API, GATEWAY4,
	  LOOKUP_RESOLVE },
	{ "port 53 of the host means lookups", TOKENS("'allow@host:udp:53'"), NULL, API, NULL,
	  LOOKUP_RESOLVE },
	{ "an alias needs the host open", "{}", NULL, "host.postern.internal", "203.0.113.53",
	  REFUSED },
	{ "one port of it is enough", TOKENS("'allow@host:tcp:80'"), NULL,
	  "host.microsandbox.internal", NULL, LOOKUP_FIXED },
	{ "so is the alias's own name", TOKENS("'allow@host.postern.internal'"), NULL,
	  "host.postern.internal", NULL, LOOKUP_FIXED },
	{ "a star is not", "{'rules': [" RULE("'host': '*'", true) "]}", NULL,
	  "host.postern.internal", NULL, REFUSED },
	{ "nor is learn mode", "{'mode': 'learn'}", NULL, "host.postern.internal", NULL, REFUSED },
};

START_TEST(a_lookup_goes_where_it_should)
{
	AUTO(policy_free)
	struct policy *policy = fixture_policy(lookups[_i].policy, lookups[_i].floor);
	struct hostname name = fixture_name(lookups[_i].name);
	struct addr server = fixture_addr(lookups[_i].server ? lookups[_i].server : GATEWAY4);
	struct lookup_decision got =
		policy_judge_lookup(policy, fixture_site(), &name, &server, PROTOCOL__UDP);

	ck_assert_msg((got.decision.verdict == VERDICT_DENY ? REFUSED : (int)got.route) ==
			      lookups[_i].route,
		      "%s", lookups[_i].claim);
}
END_TEST

static const struct {
	const char *claim, *policy, *address;
	uint16_t port;
	const char *pin;
	enum verdict syn, open;
} unseen[] = {
	{ "an address rule needs no look", "{}", "203.0.113.9", 443, API, VERDICT_ALLOW,
	  VERDICT_ALLOW },
	{ "another name's deny leaves an open flow", "{'deny_out': ['bad.example.com']}",
	  "203.0.113.9", 443, API, VERDICT_PEEK, VERDICT_ALLOW },
	{ "its own name's cuts it", "{'deny_out': ['" API "']}", "203.0.113.9", 443, API,
	  VERDICT_PEEK, VERDICT_DENY },
	{ "a deny for another port needs no look", "{'net_rules': ['deny@" API ":tcp:80']}",
	  "203.0.113.9", 443, API, VERDICT_ALLOW, VERDICT_ALLOW },
	{ "a new request rule cuts it", "{'rules': [" RULE(ON_API, true) "]}", "203.0.113.9", 443,
	  API, VERDICT_PEEK, VERDICT_DENY },
	{ "so does interception", "{'tls': {'enabled': true}}", "203.0.113.9", 443, API,
	  VERDICT_PEEK, VERDICT_DENY },
	{ "unless it is bypassed", "{'tls': {'enabled': true, 'bypass': ['" API "']}}",
	  "203.0.113.9", 443, API, VERDICT_PEEK, VERDICT_ALLOW },
	{ "with a secret every port is looked at",
	  "{'secrets': [{'env_var': 'K', 'allowed_hosts': ['any']}]}", "203.0.113.9", 22, API,
	  VERDICT_PEEK, VERDICT_ALLOW },
	{ "an alias opens the gateway", TOKENS("'allow@host.postern.internal'"), GATEWAY4, 80,
	  "host.postern.internal", VERDICT_PEEK, VERDICT_ALLOW },
	{ "no other pin does",
	  "{'net_rules': ['allow@" API "'], 'dns': {'rebind_protection': false}}", GATEWAY4, 80,
	  API, VERDICT_DENY, VERDICT_DENY },
	{ "a stand-in leads nowhere", TOKENS("'allow@any'"), "192.0.0.8", 443, API, VERDICT_DENY,
	  VERDICT_DENY },
	{ "a deny of a tunnel's prefix holds", "{'deny_out': ['2002::/16']}", "2002:cb00:7109::1",
	  443, API, VERDICT_DENY, VERDICT_DENY },
	{ "all of IPv6 is none of IPv4", TOKENS("'allow@[::/0]'"), "203.0.113.9", 443, API,
	  VERDICT_DENY, VERDICT_DENY },
};

START_TEST(a_flow_whose_bytes_were_not_seen_is_judged_safely)
{
	AUTO(policy_free) struct policy *policy = fixture_policy(unseen[_i].policy, NULL);
	struct hostname name = fixture_name(unseen[_i].pin);
	const struct hostname *pin = &name;
	struct flow_question flow = { .to = { fixture_addr(unseen[_i].address), unseen[_i].port },
				      .pins = &pin,
				      .n_pins = 1 };

	ck_assert_msg(policy_judge_flow(policy, fixture_site(), &flow).verdict == unseen[_i].syn,
		      "SYN: %s", unseen[_i].claim);
	ck_assert_msg(policy_judge_open_flow(policy, fixture_site(), &flow).verdict ==
			      unseen[_i].open,
		      "open: %s", unseen[_i].claim);
}
END_TEST

static const char request_policy[] =
	"{'rules': [{'match': {" ON_API ", 'path': '/v1/admin*'}, 'action': {'allow': false}},"
	"{'match': {" ON_API ", 'path': '/v1/*'}, 'action': {'allow': true, 'audit': 'none',"
	" 'inject': [{'header': 'X-Key', 'secret': {'ref': 'K'}}]}},"
	"{'match': {" ON_API ", 'path': '/@a%2fb'}, 'action': {'allow': true}},"
	"{'match': {" ON_API ", 'path': '/open/*'}, 'action': {'allow': true}}]}";

static const struct {
	const char *method, *authority, *target, *code;
} requests[] = {
	{ "GET", "API.example.com.:443", "/v1/x?/../../y", "" },
	{ "GET", API, "/v1/a/../b", "" },
	{ "GET", API, "/@a%2fb", "" },
	{ "GET", API, "/v1/%61dmin", "denied_by_rule" },
	{ "GET", API, "/v1//admin", "denied_by_rule" },
	{ "GET", API, "/v1/;x/admin", "denied_by_rule" },
	{ "GET", API, "/v1/./admin", "denied_by_rule" },
	{ "GET", API, "/v1/\\admin", "denied_by_rule" },
	{ "GET", API, "/v1/%2e%2E/x", "no_rule_matches" },
	{ "GET", API, "/v1/..;/x", "no_rule_matches" },
	{ "GET", API, "/v1/..%2fx", "no_rule_matches" },
	{ "GET", API, "/v1/..\\x", "no_rule_matches" },
	{ "GET", API, "/v1/a%2Fb/../../x", "no_rule_matches" },
	{ "GET", API, "/v1/..#/v1/x", "no_rule_matches" },
	{ "GET", API, "/v1/../open/x", "ambiguous_path" },
	{ "GET", API, "https://" API "/v1/admin", "bad_path" },
	{ "OPTIONS", API, "*", "no_rule_matches" },
	{ "CONNECT", API, "/v1/x", "connect_refused" },
	{ "GET", "other.example.com", "/v1/x", "host_mismatch" },
	{ "GET", "203.0.113.9", "/v1/x", "host_mismatch" },
	{ "GET", API "@other.example.com", "/v1/x", "host_mismatch" },
	{ "GET", "", "/v1/x", "host_mismatch" },
};

static struct request_decision ask(const struct policy *policy, const char *method,
				   const char *authority, const char *target, bool tls)
{
	struct hostname sni = fixture_name(tls ? API : NULL);
	struct request_question question = { .to = { fixture_addr("203.0.113.9"), tls ? 443 : 80 },
					     .tls = tls,
					     .sni = &sni,
					     .authority = reader_of_text(authority),
					     .pinned = true,
					     .method = reader_of_text(method),
					     .target = reader_of_text(target) };

	return policy_judge_request(policy, &question);
}

START_TEST(no_spelling_of_a_request_gets_round_its_rule)
{
	AUTO(policy_free) struct policy *policy = fixture_policy(request_policy, NULL);
	struct request_decision got =
		ask(policy, requests[_i].method, requests[_i].authority, requests[_i].target, true);

	ck_assert_str_eq(got.code, requests[_i].code);
	ck_assert_int_eq(got.decision.verdict, *got.code ? VERDICT_FORBID : VERDICT_INSPECT);
}
END_TEST

START_TEST(headers_are_set_over_https_only_and_by_secretd)
{
	AUTO(policy_free) struct policy *policy = fixture_policy(request_policy, NULL);
	struct hostname api = fixture_name(API), other = fixture_name("other.example.com");
	struct endpoint to = { fixture_addr("203.0.113.9"), 443 };

	ck_assert_uint_eq(ask(policy, "GET", API, "/v1/x", true).n_inject, 1);
	ck_assert_uint_eq(ask(policy, "GET", API, "/v1/x", false).n_inject, 0);
	ck_assert(policy_needs_secretd(policy, &api, &to, true));
	ck_assert(!policy_needs_secretd(policy, &api, &to, false));
	ck_assert(!policy_needs_secretd(policy, &other, &to, true));
}
END_TEST

START_TEST(the_floor_sets_a_least_audit_level_and_covers_resolvers)
{
	AUTO(policy_free) struct policy *bare = fixture_policy(request_policy, FLOOR("allow", ""));
	AUTO(policy_free)
	struct policy *strict =
		fixture_policy(request_policy, "{'allow_internet_access': true, 'audit': 'full'}");
	struct endpoint resolver = { fixture_addr("10.0.0.53"), 53 };
	const struct policy_site *site = fixture_site();

	ck_assert_int_eq(ask(bare, "GET", API, "/v1/x", true).audit, AUDIT_LEVEL__NONE);
	ck_assert_int_eq(ask(strict, "GET", API, "/v1/x", true).audit, AUDIT_LEVEL__FULL);
	ck_assert_int_eq(policy_judge_resolver(bare, site, PROTOCOL__UDP, &resolver).verdict,
			 VERDICT_ALLOW);
	ck_assert_int_eq(policy_judge_resolver(strict, site, PROTOCOL__UDP, &resolver).verdict,
			 VERDICT_DENY);
}
END_TEST

static const struct {
	bool floor;
	const char *json, *message;
} operators[] = {
	{ true, "{'deny_out': ['10.0.0.0/8']}", "must state its defaults" },
	{ true, "{'policy': {'default_egress': 'allow'}}", "must state its defaults" },
	{ true, "{'allow_internet_access': true, 'mode': 'learn'}", "floor: mode" },
	{ true, "{'allow_internet_access': true, 'audit': 'all'}", "floor: audit" },
	{ true, "[]", "expected an object" },
	{ false, "{'secrets': [{'env_var': 'K', 'value': 'v', 'allowed_hosts': ['any']}]}",
	  "holds no secrets" },
	{ false, "{'rules': {'a.example.com': [{'transform': {'headers': {'K': 'v'}}}]}}",
	  "holds no secrets" },
	{ false, "{'dns': {'nameserver': []}}", "defaults: dns.nameserver: unknown key" },
};

START_TEST(a_bad_floor_or_defaults_is_refused_with_the_place)
{
	json_auto_t *json = fixture_json(operators[_i].json);
	AUTO(free) char *error = NULL;

	ck_assert_int_eq(operators[_i].floor ? document_compile_floor(json, &error)
					     : document_check_defaults(json, &error),
			 -EINVAL);
	ck_assert_msg(strstr(error, operators[_i].message), "%s", error);
}
END_TEST

static const struct {
	const char *json;
	uint32_t slot;
	const char *link;
} links[] = {
	{ "{}", 0, "172.16.0.2/30 172.16.0.1 fd42:6d73:62::2 026d73000002" },
	{ "{}", 65535, "172.19.255.254/30 172.19.255.253 fd42:6d73:62:ffff::2 026d73ffff02" },
	{ "{'ipv4_pool': '10.8.0.0/24', 'ipv6_pool': 'fd00:1::/56'}", 63,
	  "10.8.0.254/30 10.8.0.253 fd00:1:0:3f::2 026d73003f02" },
	{ "{'ipv4_pool': '10.8.0.0/24'}", 64, "" },
	{ "{'ipv4_address': '10.0.2.15', 'ipv6_address': 'fd00::99', 'mac': [2, 0, 0, 0, 0, 9]}", 7,
	  "10.0.2.15/27 10.0.2.14 fd00::99 020000000009" },
	{ "{'ipv4_address': '10.0.0.1', 'mac': '02:aa:bb:cc:dd:ee'}", 0,
	  "10.0.0.1/30 10.0.0.2 fd42:6d73:62::2 02aabbccddee" },
};

static const char *wire_text(struct arena *arena, ProtobufCBinaryData wire)
{
	struct addr addr;

	ck_assert_int_eq(addr_from_wire(wire, &addr), 0);
	return arena_copy(arena, reader_of_text(addr_text(&addr).text));
}

START_TEST(a_slot_gets_its_share_of_the_pools)
{
	AUTO_DOCUMENT struct document doc = { 0 };
	AUTO_BUF struct buf text = { 0 };
	json_auto_t *json = json_pack("{so}", "interface", fixture_json(links[_i].json));

	document_set_layer(&doc, LAYER_FILE, "own", json);
	const Interface *link = document_interface(&doc, links[_i].slot, true, true);
	if (link)
		buf_printf(&text, "%s/%u %s %s ", wire_text(&doc.arena, link->guest4),
			   link->prefix4, wire_text(&doc.arena, link->gateway4),
			   wire_text(&doc.arena, link->guest6));
	for (size_t i = 0; link && i < link->mac.len; i++)
		buf_printf(&text, "%02x", link->mac.data[i]);
	ck_assert_str_eq(buf_text(&text), links[_i].link);
}
END_TEST

START_TEST(spans_keep_the_first_rank_of_every_number)
{
	rank_t plain[200];
	struct spans spans = { 0 };
	uint64_t state = _i + 1;

	memset(plain, 0xff, sizeof(plain));
	for (int i = 0; i < 40; i++) {
		uint32_t first = unit_random(&state, 180), last = first + unit_random(&state, 20);
		rank_t rank = unit_random(&state, 30);

		spans_add(&spans, first, last, rank);
		for (uint32_t at = first; at <= last; at++)
			plain[at] = MIN(plain[at], rank);
	}
	spans_flatten(&spans);
	for (uint32_t at = 0; at < COUNT(plain); at++)
		ck_assert_uint_eq(spans_find(&spans, at), plain[at]);
	spans_free(&spans);
}
END_TEST

static int compare_high_halves(const void *a, const void *b)
{
	return (int)(*(const uint32_t *)a >> 16) - (int)(*(const uint32_t *)b >> 16);
}

START_TEST(sorting_keeps_equal_items_in_order)
{
	uint32_t items[1000];
	uint64_t state = _i + 1;
	size_t count = _i * _i;

	for (size_t i = 0; i < count; i++)
		items[i] = unit_random(&state, 50) << 16 | i;
	sort(items, count, sizeof(*items), compare_high_halves);
	for (size_t i = 1; i < count; i++)
		ck_assert_uint_lt(items[i - 1], items[i]);
}
END_TEST

START_TEST(a_damaged_message_is_refused_or_judged_without_harm)
{
	AUTO(policy_free) struct policy *whole = fixture_policy(request_policy, NULL);
	uint8_t packed[1024];
	uint64_t state = 1;
	int refused = 0;

	ck_assert_uint_le(policy__get_packed_size(policy_settings(whole)), sizeof(packed));
	for (int i = 0; i < 5000; i++) {
		AUTO(policy_free) struct policy *policy = NULL;
		size_t len = policy__pack(policy_settings(whole), packed);
		size_t at = unit_random(&state, len);

		packed[at] = unit_random(&state, 64);
		if (policy_compile(reader_of(packed, len), reader_of("", 0), &policy))
			refused++;
		else
			ck_assert_ptr_nonnull(ask(policy, "GET", API, "/v1/x", true).decision.rule);
	}
	ck_assert_int_gt(refused, 500);
}
END_TEST

static const char every_kind_of_text[] =
	"{'net_rules': ['deny:any@[2001:db8::/32]:tcp:1-9', 'allow@suffix=a.example:udp', "
	"'allow@dns'],"
	"'policy': {'rules': [{'action': 'deny', 'destination': {'domain_suffix': "
	"'*.b.example'}}]},"
	"'deny_out': ['*.c.example', '10.0.0.0/8'], 'dns': {'nameservers': ['[::1]:5', "
	"'n.example:5']},"
	"'rules': [" RULE("'sni': '*.d.example', 'host': '[fd00::/8]:8', 'path': '/%41*'",
			  true) "],"
				"'secrets': [{'env_var': 'K', 'allowed_hosts': [{'wildcard': "
				"'*.e.example'}, 'any']}],"
				"'interface': {'mac': '02:00:00:00:00:09', 'ipv4_pool': "
				"'10.0.0.0/30', 'ipv6_pool': 'fd00::/8'}}";

START_TEST(a_damaged_document_gives_a_policy_or_an_error_that_names_it)
{
	static const char bytes[] = "*.:/@[]-%=a019 ";
	json_auto_t *whole = fixture_json(every_kind_of_text);
	uint64_t state = 1;
	int built = 0;

	for (int i = 0; i < 10000; i++) {
		AUTO_DOCUMENT struct document doc = { 0 };
		AUTO(free) char *text = json_dumps(whole, JSON_COMPACT);
		char *at = text + unit_random(&state, strlen(text));

		*at = bytes[unit_random(&state, strlen(bytes))];
		if (i % 2)
			memmove(at, at + 1, strlen(at));
		document_parse_layer(&doc, LAYER_FILE, "own", reader_of_text(text));
		if (document_build(&doc, NULL))
			built++;
		else if (strncmp(doc.error, "own: ", strlen("own: ")) != 0)
			ck_abort_msg("%s\n%s", doc.error, text);
	}
	ck_assert_int_gt(built, 500);
}
END_TEST

void unit_add_tests(TCase *tests)
{
	tcase_add_loop_test(tests, each_address_has_its_group, 0, COUNT(classified));
	tcase_add_loop_test(tests, a_lookup_goes_where_it_should, 0, COUNT(lookups));
	tcase_add_loop_test(tests, a_flow_whose_bytes_were_not_seen_is_judged_safely, 0,
			    COUNT(unseen));
	tcase_add_loop_test(tests, no_spelling_of_a_request_gets_round_its_rule, 0,
			    COUNT(requests));
	tcase_add_test(tests, headers_are_set_over_https_only_and_by_secretd);
	tcase_add_test(tests, the_floor_sets_a_least_audit_level_and_covers_resolvers);
	tcase_add_loop_test(tests, a_bad_floor_or_defaults_is_refused_with_the_place, 0,
			    COUNT(operators));
	tcase_add_loop_test(tests, a_slot_gets_its_share_of_the_pools, 0, COUNT(links));
	tcase_add_loop_test(tests, spans_keep_the_first_rank_of_every_number, 0, 20);
	tcase_add_loop_test(tests, sorting_keeps_equal_items_in_order, 0, 32);
	tcase_add_test(tests, a_damaged_document_gives_a_policy_or_an_error_that_names_it);
	tcase_add_test(tests, a_damaged_message_is_refused_or_judged_without_harm);
}
