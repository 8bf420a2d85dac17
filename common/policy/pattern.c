/* The one matcher of name patterns, and the reading of Host. Distrusts the guest's Host. */
#include <ctype.h>
#include <errno.h>

#include "common/policy/ruleset.h"

static bool is_under(const char *name, const char *parent)
{
	size_t len = strlen(name), parent_len = strlen(parent);

	return len > parent_len && name[len - parent_len - 1] == '.' &&
	       strcmp(name + len - parent_len, parent) == 0;
}

static bool matches(const HostPattern *pattern, const char *name)
{
	if (pattern->kind == HOST_PATTERN__KIND__ANY)
		return true;
	if (strcmp(name, pattern->name) == 0)
		return pattern->kind != HOST_PATTERN__KIND__CHILDREN;
	return pattern->kind != HOST_PATTERN__KIND__EXACT && is_under(name, pattern->name);
}

bool host_pattern_matches(const HostPattern *pattern, const struct hostname *name)
{
	return has_name(name) && matches(pattern, name->text);
}

bool host_patterns_match(HostPattern *const *patterns, size_t count, const struct hostname *name)
{
	for (size_t i = 0; i < count; i++)
		if (host_pattern_matches(patterns[i], name))
			return true;
	return false;
}

bool host_pattern_covers(const HostPattern *outer, const HostPattern *inner)
{
	if (inner->kind == HOST_PATTERN__KIND__ANY)
		return outer->kind == HOST_PATTERN__KIND__ANY;
	if (outer->kind == HOST_PATTERN__KIND__EXACT && inner->kind != HOST_PATTERN__KIND__EXACT)
		return false;
	return matches(outer, inner->name) ||
	       (outer->kind == inner->kind && strcmp(outer->name, inner->name) == 0);
}

static struct reader without_port(struct reader authority)
{
	size_t len = authority.len;

	while (len && isdigit(authority.data[len - 1]))
		len--;
	if (len && authority.data[len - 1] == ':')
		authority.len = len - 1;
	return authority;
}

int authority_parse(struct reader authority, struct hostname *name, struct addr *addr)
{
	struct reader host = without_port(authority);
	char text[INET6_ADDRSTRLEN] = "";

	if (hostname_parse(host, name) == 0 || !authority.len)
		return 0;
	bool bracketed = host.len > 2 && host.data[0] == '[' && host.data[host.len - 1] == ']';
	if (bracketed)
		host = reader_of(host.data + 1, host.len - 2);
	if (host.len >= sizeof(text))
		return -EINVAL;
	memcpy(text, host.data, host.len);
	if (strlen(text) != host.len || bracketed != (strchr(text, ':') != NULL))
		return -EINVAL;
	return addr_parse(text, addr);
}

int policy_authority_name(struct reader authority, struct hostname *out)
{
	struct addr addr;

	return authority_parse(authority, out, &addr);
}
