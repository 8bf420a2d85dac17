#include "posternd/monitor/ports.h"

#include <errno.h>
#include <stdlib.h>

#include "common/published.h"

/* A message with the address that it points to. */
struct port {
	PublishedPort wire;
	struct published key;
};

static void append(struct ports *ports, PublishedPort *port, int fd)
{
	ports->list = xreallocarray(ports->list, ports->count + 1, sizeof(*ports->list));
	ports->fds = xreallocarray(ports->fds, ports->count + 1, sizeof(*ports->fds));
	ports->list[ports->count] = port;
	ports->fds[ports->count++] = fd;
}

int ports_add(struct ports *ports, const PublishedPort *port, int *fd)
{
	union sockaddr_any address = { 0 };
	socklen_t len = sizeof(address);
	struct published key;
	struct endpoint bound;

	if (ports->count >= PORTS_MAX || published_from_wire(port, &key) ||
	    getsockname(*fd, &address.sa, &len) || endpoint_from_sockaddr(&address.sa, &bound) ||
	    !endpoint_equal(&bound, &key.host) || evutil_make_socket_nonblocking(*fd))
		return -EBADMSG;
	struct port *copy = NEW(struct port);
	*copy = (struct port){ PUBLISHED_PORT__INIT, key };
	copy->wire.protocol = key.protocol;
	copy->wire.host_address = addr_to_wire(&copy->key.host.addr);
	copy->wire.host_port = key.host.port;
	append(ports, &copy->wire, fd_move(fd));
	return 0;
}

void ports_join(struct ports *ports, struct ports *from)
{
	for (size_t i = 0; i < from->count; i++)
		append(ports, from->list[i], from->fds[i]);
	from->count = 0;
}

void ports_retain(struct ports *ports, PublishedPort *const *wanted, size_t n_wanted)
{
	for (size_t i = ports->count; i--;) {
		struct port *port = CONTAINER_OF(ports->list[i], struct port, wire);

		if (published_find(wanted, n_wanted, &port->key))
			continue;
		free(port);
		fd_close(&ports->fds[i]);
		ports->count--;
		ports->list[i] = ports->list[ports->count];
		ports->fds[i] = ports->fds[ports->count];
	}
}

void ports_clear(struct ports *ports)
{
	ports_retain(ports, NULL, 0);
	free(MOVE(ports->list));
	free(MOVE(ports->fds));
}

void ports_send(const struct ports *ports, struct ipc *policyd)
{
	PutPort put = PUT_PORT__INIT;

	for (size_t i = 0; i < ports->count; i++) {
		put.port = ports->list[i];
		ipc_send_fds(policyd, &put.base, &ports->fds[i], 1);
	}
}
