/* policyd: who may say what, and how a policy comes into force. */
#include <errno.h>

#include "common/sealed.h"
#include "policyd/audit.h"
#include "policyd/clients.h"
#include "policyd/flow.h"
#include "policyd/leaves.h"
#include "policyd/lookup.h"
#include "policyd/origin.h"
#include "policyd/peers.h"
#include "policyd/pins.h"
#include "policyd/ports.h"
#include "policyd/reports.h"
#include "policyd/site.h"
#include "policyd/sockets.h"
#include "policyd/stop.h"
#include "policyd/trail.h"
#include "proto/audit.pb-c.h"
#include "proto/flow.pb-c.h"
#include "proto/leaf.pb-c.h"
#include "proto/supervise.pb-c.h"

static int compile(const int *fds, struct policy **out)
{
	struct reader packed = { 0 };
	struct reader floor = { 0 };
	int err = sealed_map(fds[0], POLICY_PACKED_MAX, &packed);

	if (!err)
		err = sealed_map(fds[1], POLICY_PACKED_MAX, &floor);
	if (!err)
		err = policy_compile(packed, floor, out);
	sealed_unmap(&packed);
	sealed_unmap(&floor);
	return err;
}

static int on_configure(struct ipc_message *message)
{
	const Configure *configure = message->body;
	struct policyd *policyd = message->arg;
	Accepted accepted = ACCEPTED__INIT;
	struct policy *policy = NULL;

	if (!configure->sandbox || !configure->sandbox->interface)
		return -EBADMSG;
	accepted.generation = configure->generation;
	accepted.refused = compile(message->fds, &policy) != 0;
	ipc_send(message->channel, &accepted.base);
	/* tlsd and secretd can compile it while the flows are judged here. */
	ipc_drain(message->channel, 0);
	if (!accepted.refused) {
		if (!policyd->sandbox) {
			policyd->sandbox =
				arena_clone(&policyd->sandbox_memory, &configure->sandbox->base);
			audit_start(policyd, configure->first_record);
		}
		policy_free(policyd->policy);
		policyd->policy = policy;
		policyd->generation = configure->generation;
		lookups_judge_again(policyd);
		flows_judge_again(policyd);
		peers_settle(policyd);
	}
	if (policyd->policy)
		ports_apply(policyd);
	return 0;
}

#define FROM_DAEMONS (FROM_NETD | FROM_DNSD | FROM_TLSD | FROM_SECRETD)

const struct ipc_route policyd_routes[] = {
	{ &request_record__descriptor, FROM_TLSD | FROM_SECRETD, report_on_request },
	{ &open_flow__descriptor, FROM_NETD, flow_on_open },
	{ &release__descriptor, FROM_DAEMONS, grant_on_release },
	{ &identify__descriptor, FROM_TLSD, flow_on_identify },
	{ &relayed__descriptor, FROM_TLSD, flow_on_relayed },
	{ &dial__descriptor, FROM_TLSD | FROM_SECRETD, origin_on_dial },
	{ &check_lookup__descriptor, FROM_DNSD, lookup_on_check },
	{ &report_answer__descriptor, FROM_DNSD, lookup_on_answer },
	{ &cached_lookup__descriptor, FROM_DNSD, lookup_on_cached },
	{ &sign_leaf__descriptor, FROM_TLSD, leaves_on_sign },
	{ &leaf__descriptor, FROM_SECRETD, leaves_on_leaf },
	{ &violation__descriptor, FROM_TLSD | FROM_SECRETD, report_on_violation },
	{ &need_link__descriptor, FROM_NETD | FROM_TLSD, peer_on_need_link },
	{ &detached__descriptor, FROM_NETD, peer_on_detached },
	{ &applied__descriptor, FROM_DAEMONS, peer_on_applied },
	{ &sync__descriptor, FROM_DAEMONS, peer_on_sync },
	{ &notice__descriptor, FROM_DAEMONS, report_on_notice },
	{ &counts__descriptor, FROM_DAEMONS, report_on_counts },

	{ &configure__descriptor, FROM_MONITOR, on_configure },
	{ &put_port__descriptor, FROM_MONITOR, ports_on_put },
	{ &resolvers__descriptor, FROM_MONITOR, lookup_on_resolvers },
	{ &syslog__descriptor, FROM_MONITOR, trail_on_syslog },
	{ &audit_file__descriptor, FROM_MONITOR, trail_on_audit_file },
	{ &happened__descriptor, FROM_MONITOR, report_on_happened },
	{ &query__descriptor, FROM_MONITOR, clients_on_query },
	{ &stop__descriptor, FROM_MONITOR, stop_on_stop },
	{ 0 },
};

int main(void)
{
	static struct policyd policyd;

	sockets_init();
	daemon_start(&policyd.daemon, event_base_new(), ROLE__POLICYD, policyd_jail, policyd_routes,
		     &policyd);
	policyd.trail = trail_new(&policyd);
	policyd.audit = audit_new(&policyd);
	policyd.clients = clients_new();
	policyd.grants = grants_new();
	policyd.leaves = leaves_new();
	policyd.lookups = lookups_new();
	policyd.pins = pins_new();
	policyd.ports = ports_new();
	policyd.site = site_new();
	policyd.peers = peers_new(&policyd);
	return daemon_run(&policyd.daemon);
}
