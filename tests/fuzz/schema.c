#include "tests/fuzz/schema.h"

#include "proto/audit.pb-c.h"
#include "proto/control.pb-c.h"
#include "proto/dns.pb-c.h"
#include "proto/flow.pb-c.h"
#include "proto/http.pb-c.h"
#include "proto/leaf.pb-c.h"
#include "proto/monitor.pb-c.h"
#include "proto/supervise.pb-c.h"

static const struct {
	const ProtobufCMessageDescriptor *type;
	const char *kinds;
} messages[] = {
	{ &request_record__descriptor, "" }, { &violation__descriptor, "" },
	{ &notice__descriptor, "" },	     { &counts__descriptor, "" },
	{ &sync__descriptor, "" },	     { &done__descriptor, "" },
	{ &reserve__descriptor, "" },	     { &adopt__descriptor, "" },
	{ &reservation__descriptor, "" },    { &attach_to__descriptor, "s" },
	{ &audit_file__descriptor, "d" },    { &put_port__descriptor, "s" },
	{ &put_vault__descriptor, "v" },     { &create__descriptor, "pee" },
	{ &update__descriptor, "pe" },	     { &rotate__descriptor, "" },
	{ &set_floor__descriptor, "p" },     { &own__descriptor, "s" },
	{ &restart__descriptor, "" },	     { &remove__descriptor, "" },
	{ &describe__descriptor, "" },	     { &description__descriptor, "" },
	{ &query__descriptor, "s" },	     { &row__descriptor, "" },
	{ &dns_datagram__descriptor, "" },   { &dnsd_config__descriptor, "" },
	{ &check_lookup__descriptor, "" },   { &lookup_verdict__descriptor, "" },
	{ &report_answer__descriptor, "" },  { &answer_verdict__descriptor, "" },
	{ &cached_lookup__descriptor, "" },  { &netd_config__descriptor, "" },
	{ &open_flow__descriptor, "" },	     { &dial__descriptor, "" },
	{ &grant__descriptor, "s" },	     { &release__descriptor, "" },
	{ &revoke__descriptor, "" },	     { &inbound_flow__descriptor, "s" },
	{ &guest_stream__descriptor, "s" },  { &origin_spoke__descriptor, "" },
	{ &identify__descriptor, "" },	     { &identified__descriptor, "s" },
	{ &relayed__descriptor, "" },	     { &handover__descriptor, "s" },
	{ &need_link__descriptor, "" },	     { &link__descriptor, "s" },
	{ &http_frame__descriptor, "" },     { &sign_leaf__descriptor, "" },
	{ &leaf__descriptor, "" },	     { &configure__descriptor, "pee" },
	{ &add_vault__descriptor, "v" },     { &ca_key__descriptor, "e" },
	{ &applied__descriptor, "" },	     { &attach__descriptor, "d" },
	{ &detached__descriptor, "" },	     { &start_daemon__descriptor, "s" },
	{ &stop_daemon__descriptor, "" },    { &accepted__descriptor, "" },
	{ &settled__descriptor, "" },	     { &need_resolvers__descriptor, "" },
	{ &resolvers__descriptor, "" },	     { &need_syslog__descriptor, "" },
	{ &syslog__descriptor, "d" },	     { &terminate__descriptor, "" },
	{ &happened__descriptor, "" },	     { &stop__descriptor, "" },
	{ &piece__descriptor, "" },
};

const struct ipc_route *schema_routes(int (*handle)(struct ipc_message *message))
{
	static struct ipc_route routes[COUNT(messages) + 1];

	for (size_t i = 0; i < COUNT(messages); i++)
		routes[i] = (struct ipc_route){ messages[i].type, ~0U, handle };
	return routes;
}

const char *schema_kinds(const ProtobufCMessageDescriptor *type)
{
	for (size_t i = 0; i < COUNT(messages); i++)
		if (messages[i].type == type)
			return messages[i].kinds;
	die("%s is missing from " __FILE__, type->name);
}
