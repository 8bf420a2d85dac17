#include "common/own_addrs.h"

#include <errno.h>
#include <ifaddrs.h>

#include "common/addr.h"

int own_addrs_read(struct buf *out)
{
	struct ifaddrs *all;
	struct endpoint own;

	if (getifaddrs(&all))
		return -errno;
	buf_free(out);
	for (const struct ifaddrs *each = all; each; each = each->ifa_next)
		if (each->ifa_addr && endpoint_from_sockaddr(each->ifa_addr, &own) == 0)
			buf_add(out, &own.addr, sizeof(own.addr));
	freeifaddrs(all);
	return 0;
}
