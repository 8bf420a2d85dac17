/* Builds rtnetlink requests. Only the kernel answers, and is believed. */
#include "common/link/netlink.h"

#include <arpa/inet.h>
#include <errno.h>
#include <linux/pkt_cls.h>
#include <linux/pkt_sched.h>
#include <linux/rtnetlink.h>
#include <linux/tc_act/tc_mirred.h>
#include <net/if.h>
#include <string.h>

#include "common/util.h"

#define CREATE (NLM_F_CREATE | NLM_F_EXCL)
#define DUMP_PIECE_MAX 32768
#define INGRESS_HANDLE TC_H_MAKE(TC_H_INGRESS, 0)

/* Every request below has a fixed shape, and the largest takes under half of this. */
union message {
	struct nlmsghdr header;
	uint8_t bytes[512];
};

static void *append(union message *message, const void *data, size_t len)
{
	uint8_t *end = message->bytes + message->header.nlmsg_len;

	message->header.nlmsg_len += NLMSG_ALIGN(len);
	return memcpy(end, data, len);
}

static void begin(union message *message, int type, int flags, const void *body, size_t len)
{
	memset(message, 0, sizeof(*message));
	message->header.nlmsg_len = NLMSG_HDRLEN;
	message->header.nlmsg_type = type;
	message->header.nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | flags;
	append(message, body, len);
}

static struct rtattr *open_attribute(union message *message, int type)
{
	return append(message, &(struct rtattr){ .rta_type = type }, sizeof(struct rtattr));
}

static void close_attribute(union message *message, struct rtattr *attribute)
{
	attribute->rta_len = message->bytes + message->header.nlmsg_len - (uint8_t *)attribute;
}

static void put(union message *message, int type, const void *data, size_t len)
{
	open_attribute(message, type)->rta_len = RTA_LENGTH(len);
	append(message, data, len);
}

static void put_text(union message *message, int type, const char *text)
{
	put(message, type, text, strlen(text) + 1);
}

static void put_addr(union message *message, int type, const struct addr *addr)
{
	if (addr_is_ipv4(addr))
		put(message, type, addr_ipv4(addr), sizeof(struct in_addr));
	else
		put(message, type, addr->bytes, sizeof(addr->bytes));
}

static int family_of(const struct addr *addr)
{
	return addr_is_ipv4(addr) ? AF_INET : AF_INET6;
}

static int ask(int netlink, const union message *message)
{
	struct {
		struct nlmsghdr header;
		struct nlmsgerr body;
	} answer;

	if (send(netlink, message, message->header.nlmsg_len, 0) < 0 ||
	    recv(netlink, &answer, sizeof(answer), 0) < 0)
		return -errno;
	return answer.body.error;
}

int netlink_open(void)
{
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);

	return fd < 0 ? -errno : fd;
}

int netlink_link_up(int netlink, int index, unsigned mtu, const uint8_t *mac)
{
	struct ifinfomsg link = { .ifi_index = index, .ifi_flags = IFF_UP, .ifi_change = IFF_UP };
	union message message;

	begin(&message, RTM_SETLINK, 0, &link, sizeof(link));
	if (mtu)
		put(&message, IFLA_MTU, &mtu, sizeof(mtu));
	if (mac)
		put(&message, IFLA_ADDRESS, mac, ETHER_ADDR_LEN);
	return ask(netlink, &message);
}

static int take_down(int netlink, int index, int type)
{
	struct ifinfomsg link = { .ifi_index = index, .ifi_change = IFF_UP };
	union message message;

	begin(&message, type, 0, &link, sizeof(link));
	return ask(netlink, &message);
}

int netlink_link_down(int netlink, int index)
{
	return take_down(netlink, index, RTM_SETLINK);
}

int netlink_link_remove(int netlink, int index)
{
	return take_down(netlink, index, RTM_DELLINK);
}

int netlink_link_quiet(int netlink, int index)
{
	struct ifinfomsg link = { .ifi_index = index };
	uint8_t mode = IN6_ADDR_GEN_MODE_NONE;
	union message message;

	begin(&message, RTM_SETLINK, 0, &link, sizeof(link));
	struct rtattr *families = open_attribute(&message, IFLA_AF_SPEC);
	struct rtattr *ipv6 = open_attribute(&message, AF_INET6);
	put(&message, IFLA_INET6_ADDR_GEN_MODE, &mode, sizeof(mode));
	close_attribute(&message, ipv6);
	close_attribute(&message, families);
	int err = ask(netlink, &message);
	return err == -EAFNOSUPPORT ? 0 : err;
}

int netlink_add_address(int netlink, int index, const struct addr *addr, unsigned prefix)
{
	struct ifaddrmsg address = { .ifa_family = family_of(addr),
				     .ifa_prefixlen = prefix,
				     .ifa_flags = addr_is_ipv4(addr) ? 0 : IFA_F_NODAD,
				     .ifa_index = index };
	union message message;

	begin(&message, RTM_NEWADDR, CREATE, &address, sizeof(address));
	put_addr(&message, IFA_LOCAL, addr);
	return ask(netlink, &message);
}

int netlink_add_neighbour(int netlink, int index, const struct addr *addr, const uint8_t *mac)
{
	struct ndmsg neighbour = { .ndm_family = family_of(addr),
				   .ndm_ifindex = index,
				   .ndm_state = NUD_PERMANENT };
	union message message;

	begin(&message, RTM_NEWNEIGH, NLM_F_CREATE | NLM_F_REPLACE, &neighbour, sizeof(neighbour));
	put_addr(&message, NDA_DST, addr);
	put(&message, NDA_LLADDR, mac, ETHER_ADDR_LEN);
	return ask(netlink, &message);
}

int netlink_add_default_route(int netlink, int index, const struct addr *gateway)
{
	struct rtmsg route = { .rtm_family = family_of(gateway),
			       .rtm_table = RT_TABLE_MAIN,
			       .rtm_protocol = RTPROT_STATIC,
			       .rtm_type = RTN_UNICAST };
	union message message;

	begin(&message, RTM_NEWROUTE, CREATE, &route, sizeof(route));
	put_addr(&message, RTA_GATEWAY, gateway);
	put(&message, RTA_OIF, &index, sizeof(index));
	return ask(netlink, &message);
}

static int change_ingress_queue(int netlink, int index, int type, int flags)
{
	struct tcmsg queue = { .tcm_ifindex = index,
			       .tcm_handle = INGRESS_HANDLE,
			       .tcm_parent = TC_H_INGRESS };
	union message message;

	begin(&message, type, flags, &queue, sizeof(queue));
	put_text(&message, TCA_KIND, "ingress");
	return ask(netlink, &message);
}

static void put_redirect_action(union message *message, int to)
{
	struct tc_mirred redirect = { .action = TC_ACT_STOLEN,
				      .eaction = TCA_EGRESS_REDIR,
				      .ifindex = to };
	struct rtattr *actions = open_attribute(message, TCA_U32_ACT);
	struct rtattr *first = open_attribute(message, 1);

	put_text(message, TCA_ACT_KIND, "mirred");
	struct rtattr *options = open_attribute(message, TCA_ACT_OPTIONS);
	put(message, TCA_MIRRED_PARMS, &redirect, sizeof(redirect));
	close_attribute(message, options);
	close_attribute(message, first);
	close_attribute(message, actions);
}

int netlink_redirect(int netlink, int from, int to)
{
	struct tcmsg filter = { .tcm_ifindex = from,
				.tcm_parent = INGRESS_HANDLE,
				.tcm_info = TC_H_MAKE(1 << 16, htons(ETH_P_ALL)) };
	struct tc_u32_sel everything = { .flags = TC_U32_TERMINAL };
	union message message;

	/* A tap that served an earlier sandbox still has that one's filter. */
	change_ingress_queue(netlink, from, RTM_DELQDISC, 0);
	int err = change_ingress_queue(netlink, from, RTM_NEWQDISC, CREATE);
	if (err)
		return err;
	begin(&message, RTM_NEWTFILTER, CREATE, &filter, sizeof(filter));
	put_text(&message, TCA_KIND, "u32");
	struct rtattr *options = open_attribute(&message, TCA_OPTIONS);
	put(&message, TCA_U32_SEL, &everything, sizeof(everything));
	put_redirect_action(&message, to);
	close_attribute(&message, options);
	return ask(netlink, &message);
}

static bool leads_out(const struct nlmsghdr *header)
{
	const struct rtmsg *route = NLMSG_DATA(header);
	int len = RTM_PAYLOAD(header);

	if (route->rtm_type != RTN_UNICAST || route->rtm_table == RT_TABLE_LOCAL)
		return false;
	for (const struct rtattr *at = RTM_RTA(route); RTA_OK(at, len); at = RTA_NEXT(at, len)) {
		const struct in6_addr *to = RTA_DATA(at);

		if (at->rta_type == RTA_DST && route->rtm_family == AF_INET6)
			return !IN6_IS_ADDR_LINKLOCAL(to) && !IN6_IS_ADDR_LOOPBACK(to);
	}
	return true;
}

bool netlink_has_route(int family)
{
	AUTO(free) struct nlmsghdr *piece = xmalloc(DUMP_PIECE_MAX);
	AUTO_FD int netlink = netlink_open();
	struct rtmsg all = { .rtm_family = family };
	union message message;
	ssize_t len;

	begin(&message, RTM_GETROUTE, NLM_F_DUMP, &all, sizeof(all));
	if (send(netlink, &message, message.header.nlmsg_len, 0) < 0)
		return false;
	while ((len = recv(netlink, piece, DUMP_PIECE_MAX, 0)) > 0) {
		for (struct nlmsghdr *at = piece; NLMSG_OK(at, len); at = NLMSG_NEXT(at, len)) {
			if (at->nlmsg_type != RTM_NEWROUTE)
				return false;
			/* A kernel without the family answers with the routes of all others. */
			if (((struct rtmsg *)NLMSG_DATA(at))->rtm_family == family && leads_out(at))
				return true;
		}
	}
	return false;
}
