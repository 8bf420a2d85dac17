#include "tests/unit/policy_fixture.h"

#include <stdlib.h>

#include "common/document/operator.h"
#include "common/sealed.h"
#include "tests/unit/unit.h"

json_t *fixture_json(const char *text)
{
	AUTO(free) char *copy = xstrdup(text);

	for (char *quote = copy; (quote = strchr(quote, '\''));)
		*quote = '"';
	json_t *json = json_loads(copy, 0, NULL);
	ck_assert_msg(json, "not JSON: %s", copy);
	return json;
}

struct policy *fixture_policy(const char *json, const char *floor)
{
	AUTO_DOCUMENT struct document doc = { 0 };
	json_auto_t *own = fixture_json(json), *under = floor ? fixture_json(floor) : NULL;
	AUTO(free) char *error = NULL;
	struct reader packed, packed_floor = reader_of("", 0);
	struct policy *policy = NULL;

	document_set_layer(&doc, LAYER_FILE, "own", own);
	const Policy *message = document_build(&doc, NULL);
	AUTO_FD int floor_fd = under ? document_compile_floor(under, &error) : -1;
	if (!message || error)
		return NULL;
	AUTO_FD int fd = sealed_pack(&message->base);
	ck_assert_int_eq(sealed_map(fd, POLICY_PACKED_MAX, &packed), 0);
	if (under)
		ck_assert_int_eq(sealed_map(floor_fd, POLICY_PACKED_MAX, &packed_floor), 0);
	ck_assert_int_eq(policy_compile(packed, packed_floor, &policy), 0);
	sealed_unmap(&packed);
	sealed_unmap(&packed_floor);
	return policy;
}

const struct policy_site *fixture_site(void)
{
	static struct document empty;
	static struct policy_site site;
	static struct addr own[2];

	if (!site.interface) {
		own[0] = fixture_addr(HOSTS_OWN);
		own[1] = fixture_addr("127.0.0.1");
		site = (struct policy_site){ document_interface(&empty, 0, true, true), own,
					     COUNT(own) };
	}
	return &site;
}

struct addr fixture_addr(const char *text)
{
	struct addr addr;

	if (addr_parse(text, &addr))
		ck_abort_msg("not an address: %s", text);
	return addr;
}

struct hostname fixture_name(const char *text)
{
	struct hostname name;

	if (hostname_from_wire(text ? text : "", &name))
		ck_abort_msg("not a name: %s", text);
	return name;
}
