/* Names, patterns, addresses and CIDRs as people write them. */
#include "common/document/build.h"
#include "common/policy/group.h"

bool cidr_parse(const char *text, struct addr *addr, unsigned *bits)
{
	char copy[sizeof(struct addr_text)];
	size_t len = strlen(text);
	uint64_t given;

	if (len > 2 && text[0] == '[' && text[len - 1] == ']' && strchr(text, ':')) {
		text++;
		len -= 2;
	}
	if (len >= sizeof(copy))
		return false;
	memcpy(copy, text, len);
	copy[len] = '\0';
	char *length = copy;
	const char *address = strsep(&length, "/");
	unsigned skipped = strchr(address, ':') ? 0 : ADDR_IPV4_BITS;
	if (addr_parse(address, addr) ||
	    (length && number_parse(length, ADDR_BITS - skipped, &given)))
		return false;
	*bits = length ? skipped + given : ADDR_BITS;
	*addr = addr_masked(addr, *bits);
	return true;
}

static const char *name_problem(const char *text)
{
	struct addr addr;
	unsigned bits;

	if (cidr_parse(text, &addr, &bits))
		return "is an address, and only a name will do here";
	if (strstr(text, "://"))
		return "is a URL; give the host alone";
	if (*text && !text[strspn(text, "0123456789./")])
		return "is no address; IPv4 is four numbers up to 255, then perhaps /0 to /32";
	if (strchr(text, '*'))
		return "has a wildcard in the wrong place; the only form is *.example.com";
	if (strchr(text, ':') || strchr(text, '/'))
		return "is neither a name nor an address; leave out any port or path";
	return "is not a name: labels are 1 to 63 letters, digits, '-' or '_', and 253 in all "
	       "(write other scripts in their xn-- form)";
}

static HostPattern *pattern_of(struct document *doc, const char *place, const char *text,
			       size_t skip, HostPattern__Kind kind)
{
	struct hostname name;

	if (hostname_parse(reader_of_text(text + skip), &name)) {
		document_fail(doc, "%s: %s %s", place, document_quote(doc, text),
			      name_problem(text + skip));
		return NULL;
	}
	HostPattern *pattern = MESSAGE(doc, host_pattern);
	pattern->kind = kind;
	pattern->name = document_copy(doc, name.text);
	return pattern;
}

HostPattern *parse_name(struct document *doc, const char *place, const char *text,
			HostPattern__Kind kind)
{
	return pattern_of(doc, place, text, 0, kind);
}

HostPattern *parse_pattern(struct document *doc, const char *place, const char *text,
			   HostPattern__Kind wildcard)
{
	if (strncmp(text, "*.", 2) == 0)
		return pattern_of(doc, place, text, 2, wildcard);
	if (strcmp(text, "*") != 0)
		return parse_name(doc, place, text, HOST_PATTERN__KIND__EXACT);
	HostPattern *any = MESSAGE(doc, host_pattern);
	any->kind = HOST_PATTERN__KIND__ANY;
	return any;
}

Target *target_of_pattern(struct document *doc, HostPattern *pattern)
{
	if (!pattern)
		return NULL;
	Target *target = MESSAGE(doc, target);
	target->kind = TARGET__KIND__NAME;
	target->name = pattern;
	return target;
}

Target *parse_host(struct document *doc, const char *place, const char *text,
		   HostPattern__Kind wildcard)
{
	struct addr addr;
	unsigned bits;

	if (!cidr_parse(text, &addr, &bits))
		return target_of_pattern(doc, parse_pattern(doc, place, text, wildcard));
	Target *target = MESSAGE(doc, target);
	target->kind = TARGET__KIND__CIDR;
	target->address = document_bytes(doc, &addr, sizeof(addr));
	target->bits = bits;
	return target;
}

char *port_colon(const char *text)
{
	char *colon = strrchr(text, ':');

	return colon && colon > text && (colon == strchr(text, ':') || colon[-1] == ']') ? colon
											 : NULL;
}
