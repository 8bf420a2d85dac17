#include "common/published.h"

#include <errno.h>

int published_from_wire(const PublishedPort *port, struct published *out)
{
	if (!port || (port->protocol != PROTOCOL__TCP && port->protocol != PROTOCOL__UDP))
		return -EBADMSG;
	out->protocol = port->protocol;
	return endpoint_from_wire(port->host_address, port->host_port, &out->host);
}

const PublishedPort *published_find(PublishedPort *const *ports, size_t count,
				    const struct published *key)
{
	struct published each;

	for (size_t i = 0; i < count; i++)
		if (published_from_wire(ports[i], &each) == 0 && each.protocol == key->protocol &&
		    endpoint_equal(&each.host, &key->host))
			return ports[i];
	return NULL;
}
