#include "policyctl/ports.h"

#include <errno.h>

#include "common/published.h"

static int enable(int fd, int level, int option)
{
	return setsockopt(fd, level, option, &(int){ 1 }, sizeof(int));
}

/* SO_REUSEADDR only for TCP: it would let two sandboxes bind one UDP port. */
static int bind_port(const struct endpoint *at, bool tcp)
{
	union sockaddr_any address;
	socklen_t len = endpoint_to_sockaddr(at, &address);
	int type = (tcp ? SOCK_STREAM : SOCK_DGRAM) | SOCK_NONBLOCK | SOCK_CLOEXEC;
	AUTO_FD int fd = socket(address.sa.sa_family, type, 0);

	if (fd < 0 || (tcp && enable(fd, SOL_SOCKET, SO_REUSEADDR)) ||
	    (!addr_is_ipv4(&at->addr) && enable(fd, IPPROTO_IPV6, IPV6_V6ONLY)) ||
	    bind(fd, &address.sa, len) || (tcp && listen(fd, SOMAXCONN)))
		return -errno;
	return fd_move(&fd);
}

static void send_port(struct client *client, PublishedPort *port, const struct published *key)
{
	bool tcp = key->protocol == PROTOCOL__TCP;
	AUTO_FD int fd = bind_port(&key->host, tcp);
	PutPort put = PUT_PORT__INIT;

	if (fd < 0)
		die("cannot publish %s/%s: %s%s", endpoint_text(&key->host).text,
		    tcp ? "tcp" : "udp", strerror(-fd),
		    fd == -EADDRINUSE ? "; choose another host port, or stop what uses this one"
				      : "");
	put.port = port;
	ipc_send_fds(client->ipc, &put.base, &fd, 1);
}

void ports_send(struct client *client, const Policy *policy, PublishedPort *const *have,
		size_t n_have)
{
	for (size_t i = 0; i < policy->n_ports; i++) {
		struct published key;

		if (published_from_wire(policy->ports[i], &key))
			die("the policy has a malformed port");
		if (!published_find(have, n_have, &key))
			send_port(client, policy->ports[i], &key);
	}
}
