/*
 * The kernel announces changes of address on a netlink socket. It is read when a verdict is due,
 * not from the loop, so that a busy host does not wake its idle sandboxes.
 */
#include "policyd/site.h"

#include <errno.h>
#include <linux/rtnetlink.h>

#include "common/own_addrs.h"

struct site {
	struct policy_site view;
	struct buf addrs; /* struct addr */
	int changes;
	bool known;
};

struct site *site_new(void)
{
	struct sockaddr_nl groups = { .nl_family = AF_NETLINK,
				      .nl_groups = RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR };
	struct site *site = NEW(struct site);

	site->changes = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE);
	if (site->changes < 0 || bind(site->changes, (struct sockaddr *)&groups, sizeof(groups)))
		die("cannot follow the host's addresses: %m");
	return site;
}

static bool has_changed(const struct site *site)
{
	struct msghdr nothing = { 0 };
	bool changed = false;

	while (recvmsg(site->changes, &nothing, 0) >= 0 || errno == ENOBUFS)
		changed = true;
	return changed;
}

/* Without the list the host's addresses would pass for public ones, so there is no going on. */
static void read_addresses(struct site *site)
{
	buf_free(&site->addrs);
	if (own_addrs_read(&site->addrs))
		die("cannot list the host's addresses: %m");
	site->view.host_addrs = (const struct addr *)site->addrs.data;
	site->view.n_host_addrs = site->addrs.len / sizeof(struct addr);
	site->known = true;
}

const struct policy_site *site_now(struct policyd *policyd)
{
	struct site *site = policyd->site;

	if (has_changed(site) || !site->known)
		read_addresses(site);
	site->view.interface = policyd->sandbox->interface;
	return &site->view;
}

static bool wire_is(ProtobufCBinaryData wire, const struct addr *addr)
{
	struct addr parsed;

	return addr_from_wire(wire, &parsed) == 0 && addr_equal(&parsed, addr);
}

bool site_is_gateway(const struct policyd *policyd, const struct addr *addr)
{
	const Interface *interface = policyd->sandbox->interface;

	return wire_is(interface->gateway4, addr) || wire_is(interface->gateway6, addr);
}
