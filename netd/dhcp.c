/* Distrusts the guest. Keeps no leases: whoever is on the link is the guest. */
#include "netd/dhcp.h"

#include <errno.h>

#include "netd/output.h"

#define SERVER_PORT 67
#define CLIENT_PORT 68
#define BOOT_REQUEST 0x010106 /* on Ethernet, with addresses of six bytes */
#define BOOT_REPLY 0x020106
#define BOOT_NAMES_SIZE (64 + 128)
#define BOOT_MESSAGE_SIZE 300
#define MAGIC_COOKIE 0x63825363
#define FLAG_BROADCAST 0x8000
#define LEASE_S (7 * 24 * 3600)

enum option {
	OPTION_PAD = 0,
	OPTION_NETMASK = 1,
	OPTION_ROUTER = 3,
	OPTION_DNS = 6,
	OPTION_MTU = 26,
	OPTION_ADDRESS = 50,
	OPTION_LEASE = 51,
	OPTION_TYPE = 53,
	OPTION_SERVER = 54,
	OPTION_END = 255,
};

enum type {
	DISCOVER = 1,
	OFFER = 2,
	REQUEST = 3,
	ACK = 5,
	NAK = 6,
	INFORM = 8,
};

struct request {
	uint8_t type;
	uint16_t flags;
	uint32_t transaction, current, wanted;
	uint8_t hardware[16];
};

static uint32_t number_of(const struct addr *addr)
{
	struct reader bytes = reader_of(addr_ipv4(addr), 4);

	return reader_u32(&bytes);
}

bool dhcp_is_for_us(const struct netd *netd, const struct endpoint *destination)
{
	return destination->port == SERVER_PORT && addr_is_ipv4(&destination->addr) &&
	       (number_of(&destination->addr) == INADDR_BROADCAST ||
		addr_equal(&destination->addr, &netd->interface.ipv4.gateway));
}

static int parse(struct reader message, struct request *out)
{
	uint32_t kind = reader_u32(&message) >> 8;

	*out = (struct request){ .transaction = reader_u32(&message) };
	reader_u16(&message);
	out->flags = reader_u16(&message);
	out->wanted = out->current = reader_u32(&message);
	reader_take(&message, 12);
	reader_copy(&message, out->hardware, sizeof(out->hardware));
	reader_take(&message, BOOT_NAMES_SIZE);
	if (kind != BOOT_REQUEST || reader_u32(&message) != MAGIC_COOKIE)
		return -EBADMSG;
	for (uint8_t code; message.len && (code = reader_u8(&message)) != OPTION_END;) {
		if (code == OPTION_PAD)
			continue;
		struct reader value = reader_vec8(&message);

		if (code == OPTION_TYPE)
			out->type = reader_u8(&value);
		if (code == OPTION_ADDRESS)
			out->wanted = reader_u32(&value);
	}
	return reader_failed(message) ? -EBADMSG : 0;
}

static void add_option(struct buf *out, enum option code, uint32_t value, size_t width)
{
	buf_add_uint(out, code << 8 | width, 2);
	buf_add_uint(out, value, width);
}

static void add_zeros(struct buf *out, size_t len)
{
	memset(buf_reserve(out, len), 0, len);
	out->len += len;
}

static void add_reply(struct buf *out, const struct interface *interface,
		      const struct request *request, enum type type)
{
	uint32_t gateway = number_of(&interface->ipv4.gateway);
	bool leases = type != NAK && request->type != INFORM;

	buf_add_uint(out, BOOT_REPLY << 8, 4);
	buf_add_uint(out, request->transaction, 4);
	buf_add_uint(out, request->flags, 4);
	buf_add_uint(out, type == ACK ? request->current : 0, 4);
	buf_add_uint(out, leases ? number_of(&interface->ipv4.guest) : 0, 4);
	add_zeros(out, 8);
	buf_add(out, request->hardware, sizeof(request->hardware));
	add_zeros(out, BOOT_NAMES_SIZE);
	buf_add_uint(out, MAGIC_COOKIE, 4);
	add_option(out, OPTION_TYPE, type, 1);
	add_option(out, OPTION_SERVER, gateway, 4);
	if (leases)
		add_option(out, OPTION_LEASE, LEASE_S, 4);
	if (type != NAK) {
		add_option(out, OPTION_NETMASK, UINT64_MAX << (32 - interface->prefix4), 4);
		add_option(out, OPTION_ROUTER, gateway, 4);
		add_option(out, OPTION_DNS, gateway, 4);
		add_option(out, OPTION_MTU, interface->mtu, 2);
	}
	buf_add_uint(out, OPTION_END, 1);
}

static void reply(struct netd *netd, const struct request *request, enum type type)
{
	const struct family *ipv4 = &netd->interface.ipv4;
	struct flow_key key = { .guest = { ipv4->guest, CLIENT_PORT },
				.remote = { ipv4->gateway, SERVER_PORT } };
	AUTO_BUF struct buf out = { 0 };

	if (type == NAK || request->flags & FLAG_BROADCAST)
		key.guest.addr = addr_from_ipv4(&(uint32_t){ INADDR_BROADCAST });
	add_zeros(&out, DATAGRAM_HEADER_SIZE);
	add_reply(&out, &netd->interface, request, type);
	add_zeros(&out, DATAGRAM_HEADER_SIZE + BOOT_MESSAGE_SIZE - out.len);
	output_udp(netd, &key, out.data + DATAGRAM_HEADER_SIZE, BOOT_MESSAGE_SIZE);
}

int dhcp_input(struct netd *netd, struct reader message)
{
	struct request request;

	if (parse(message, &request))
		return -EBADMSG;
	if (request.type == DISCOVER)
		reply(netd, &request, OFFER);
	else if (request.type == REQUEST || request.type == INFORM)
		reply(netd, &request,
		      request.wanted == number_of(&netd->interface.ipv4.guest) ? ACK : NAK);
	return 0;
}
