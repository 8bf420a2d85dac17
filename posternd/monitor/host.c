#include "posternd/monitor/host.h"

#include <fcntl.h>
#include <resolv.h>
#include <syslog.h>

#include "common/addr.h"
#include "common/rundir.h"
#include "common/sealed.h"

static const struct sockaddr *nameserver(const struct __res_state *state, int i)
{
	if (state->nsaddr_list[i].sin_family)
		return (const struct sockaddr *)&state->nsaddr_list[i];
	return (const struct sockaddr *)state->_u._ext.nsaddrs[i];
}

void host_send_resolvers(struct ipc *policyd)
{
	struct __res_state state = { 0 };
	Resolvers resolvers = RESOLVERS__INIT;
	struct endpoint found[MAXNS];
	Endpoint wire[MAXNS];
	Endpoint *list[MAXNS];

	resolvers.resolvers = list;
	if (res_ninit(&state) == 0) {
		for (int i = 0; i < MIN(state.nscount, MAXNS); i++) {
			if (!nameserver(&state, i) ||
			    endpoint_from_sockaddr(nameserver(&state, i), &found[i]))
				continue;
			endpoint__init(&wire[i]);
			wire[i].address = addr_to_wire(&found[i].addr);
			wire[i].port = found[i].port;
			list[resolvers.n_resolvers++] = &wire[i];
		}
		res_nclose(&state);
	}
	ipc_send(policyd, &resolvers.base);
}

void host_send_syslog(const struct monitor *monitor, struct ipc *policyd)
{
	AUTO_FD int fd = unix_connect(_PATH_LOG, SOCK_DGRAM);
	Syslog connection = SYSLOG__INIT;

	connection.settings = monitor->adopt->syslog;
	ipc_send_fds(policyd, &connection.base, &fd, fd >= 0);
}

int host_open_roots(void)
{
	int fd = open(SYSTEM_CA_BUNDLE, O_RDONLY | O_CLOEXEC);

	return fd >= 0 ? fd : sealed_create("roots", reader_of_text(""));
}
