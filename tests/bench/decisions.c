/*
 * decisions ENTRIES: the cost of loading a policy of that many entries in allow_out, with a tenth
 * as many request rules, and of each kind of decision under it. Prints one JSON object.
 */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "common/document/document.h"

#define ROUNDS 1000000
#define SUBJECTS 1024

struct subject {
	struct hostname name;
	struct addr addr;
	char path[32];
};

static double cpu_seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

static struct subject subject_of(uint32_t n, uint32_t n_rules)
{
	const uint8_t bytes[] = { 11, n >> 16, n >> 8, n };
	struct subject subject = { .addr = addr_from_ipv4(bytes) };
	AUTO(free) char *name = xasprintf("host%u.example.com", n);

	hostname_parse(reader_of_text(name), &subject.name);
	snprintf(subject.path, sizeof(subject.path), "/v1/%u/x", n % n_rules);
	return subject;
}

static void write_policy(struct buf *text, uint32_t n_entries, uint32_t n_rules)
{
	buf_add_text(text, "{\"allow_internet_access\": false, \"allow_out\": [");
	for (uint32_t i = 0; i < n_entries / 2; i++) {
		struct subject subject = subject_of(i, n_rules);

		buf_printf(text, "%s\"%s\", \"%s\"", i ? ", " : "", subject.name.text,
			   addr_text(&subject.addr).text);
	}
	buf_add_text(text, "], \"rules\": [");
	for (uint32_t i = 0; i < n_rules; i++)
		buf_printf(text,
			   "%s{\"match\": {\"host\": \"api.example.com\", \"path\": \"/v1/%u/*\"}, "
			   "\"action\": {\"allow\": true}}",
			   i ? ", " : "", i);
	buf_add_text(text, "]}");
}

static const struct policy_site site;

static bool by_address(const struct policy *policy, const struct subject *subject)
{
	struct flow_question flow = { .to = { subject->addr, 22 } };

	return policy_judge_flow(policy, &site, &flow).verdict == VERDICT_ALLOW;
}

static bool by_name(const struct policy *policy, const struct subject *subject)
{
	const struct hostname *pin = &subject->name;
	struct flow_question flow = { .to = { addr_from_ipv4("\xcb\x00\x71\x09"), 443 },
				      .wire = WIRE__TLS,
				      .name = pin,
				      .pins = &pin,
				      .n_pins = 1 };

	return policy_judge_flow(policy, &site, &flow).verdict == VERDICT_ALLOW;
}

static bool lookup(const struct policy *policy, const struct subject *subject)
{
	return policy_judge_lookup(policy, &site, &subject->name, NULL, PROTOCOL__UDP)
		       .decision.verdict == VERDICT_ALLOW;
}

static bool request(const struct policy *policy, const struct subject *subject)
{
	struct request_question question = { .to = { subject->addr, 80 },
					     .authority = reader_of_text("api.example.com"),
					     .pinned = true,
					     .method = reader_of_text("GET"),
					     .target = reader_of_text(subject->path) };

	return policy_judge_request(policy, &question).by_rule;
}

static void measure(const char *label, const struct policy *policy, const struct subject *subjects,
		    bool (*is_allowed)(const struct policy *policy, const struct subject *subject))
{
	double start = cpu_seconds();

	for (size_t i = 0; i < ROUNDS; i++)
		if (!is_allowed(policy, &subjects[i % SUBJECTS]))
			die("%s: a wrong verdict", label);
	printf(", \"%s_ns\": %.0f", label, (cpu_seconds() - start) * 1e9 / ROUNDS);
}

int main(int argc, char **argv)
{
	static struct subject subjects[SUBJECTS];
	AUTO_DOCUMENT struct document doc = { 0 };
	AUTO_BUF struct buf text = { 0 };
	uint64_t n_entries;

	if (argc != 2 || number_parse(argv[1], LIST_ENTRIES_MAX, &n_entries) || n_entries < 10)
		die("give a number of entries from 10 to %d", LIST_ENTRIES_MAX);
	write_policy(&text, n_entries, n_entries / 10);
	double start = cpu_seconds();
	document_parse_layer(&doc, LAYER_FILE, "policy", buf_reader(&text));
	if (!document_build(&doc, NULL))
		die("%s", doc.error);
	printf("{\"entries\": %ju, \"load_ms\": %.1f", (uintmax_t)n_entries,
	       (cpu_seconds() - start) * 1e3);
	for (uint32_t i = 0; i < SUBJECTS; i++)
		subjects[i] = subject_of(i * 7919 % (n_entries / 2), n_entries / 10);
	measure("address", doc.compiled, subjects, by_address);
	measure("name", doc.compiled, subjects, by_name);
	measure("lookup", doc.compiled, subjects, lookup);
	measure("request", doc.compiled, subjects, request);
	puts("}");
	return 0;
}
