#include "policyctl/probe.h"

#include <strings.h>

#include "common/document/build.h"
#include "policyctl/policyctl.h"

static const struct scheme {
	const char *prefix;
	Protocol protocol;
	Wire wire;
	uint16_t port;
} schemes[] = {
	{ "tcp://", PROTOCOL__TCP, WIRE__OPAQUE, 0 },
	{ "udp://", PROTOCOL__UDP, WIRE__UNSEEN, 0 },
	{ "icmp://", PROTOCOL__ICMP, WIRE__UNSEEN, 0 },
	{ "http://", PROTOCOL__TCP, WIRE__HTTP, 80 },
	{ "https://", PROTOCOL__TCP, WIRE__TLS, 443 },
	{ "dns:", PROTOCOL__UDP, WIRE__UNSEEN, 0 },
};

static const struct scheme *scheme_of(const char *target)
{
	for (size_t i = 0; i < COUNT(schemes); i++)
		if (strncasecmp(target, schemes[i].prefix, strlen(schemes[i].prefix)) == 0)
			return &schemes[i];
	usage_error("\"%s\" is not a target; write tcp://HOST:PORT, udp://HOST:PORT, icmp://HOST, "
		    "dns:NAME or an http or https URL",
		    target);
}

static void take_authority(struct probe *probe)
{
	AUTO(free) char *host = xasprintf("%.*s", (int)probe->authority.len, probe->authority.data);
	char *colon = port_colon(host);
	bool has_ports = !probe->lookup && probe->protocol != PROTOCOL__ICMP;
	uint64_t port = probe->port;
	struct endpoint to = { 0 };

	if (colon && !has_ports)
		usage_error("this kind of target has no port; leave it out");
	if (has_ports && ((colon && number_parse(colon + 1, UINT16_MAX, &port)) || !port))
		usage_error("the target needs HOST:PORT, with a port from 1 to 65535 and IPv6 in "
			    "brackets");
	if (colon)
		*colon = '\0';
	if (hostname_parse(reader_of_text(host), &probe->name) &&
	    (probe->lookup || endpoint_parse(host, 0, &to)))
		usage_error("\"%s\" is not a name%s", host, probe->lookup ? "" : " or an address");
	probe->addr = to.addr;
	probe->port = port;
}

static void take_sni(struct probe *probe, const char *sni)
{
	if (hostname_parse(reader_of_text(sni), &probe->sni))
		usage_error("--sni: \"%s\" is not a name", sni);
	if (probe->protocol != PROTOCOL__TCP || probe->wire == WIRE__HTTP || probe->ingress)
		usage_error("--sni goes with an outbound tcp:// or https:// target");
	probe->wire = WIRE__TLS;
}

void probe_parse(struct probe *probe, const char *target, const char *sni)
{
	const struct scheme *scheme = scheme_of(target);
	const char *authority = target + strlen(scheme->prefix);
	const char *path = authority + strcspn(authority, "/?#");

	probe->lookup = strcmp(scheme->prefix, "dns:") == 0;
	probe->protocol = scheme->protocol;
	probe->wire = scheme->wire;
	probe->port = scheme->port;
	probe->authority = reader_of(authority, path - authority);
	take_authority(probe);
	if (scheme->port)
		probe->path =
			xasprintf("%s%.*s", *path == '/' ? "" : "/", (int)strcspn(path, "#"), path);
	else if (*path || probe->method)
		usage_error("a path or --method goes with an http:// or https:// target");
	if (!probe->method)
		probe->method = "GET";
	if (!is_http_token(probe->method))
		usage_error("--method: \"%s\" is not a method", probe->method);
	if (sni)
		take_sni(probe, sni);
	if (probe->ingress && (probe->name.len || probe->path || probe->protocol == PROTOCOL__ICMP))
		usage_error("--ingress takes tcp://ADDRESS:PORT or udp://ADDRESS:PORT");
}
