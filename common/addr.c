#include "common/addr.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "common/util.h"

#define MAPPED_PREFIX_LEN 12

static const struct addr mapped = { { [10] = 0xff, [11] = 0xff } };

struct addr addr_from_ipv4(const void *bytes)
{
	struct addr addr = mapped;

	memcpy(addr.bytes + MAPPED_PREFIX_LEN, bytes, 4);
	return addr;
}

const uint8_t *addr_ipv4(const struct addr *addr)
{
	return addr->bytes + MAPPED_PREFIX_LEN;
}

bool addr_is_ipv4(const struct addr *addr)
{
	return memcmp(addr->bytes, mapped.bytes, MAPPED_PREFIX_LEN) == 0;
}

bool addr_equal(const struct addr *a, const struct addr *b)
{
	return memcmp(a->bytes, b->bytes, sizeof(a->bytes)) == 0;
}

bool addr_in_prefix(const struct addr *addr, const struct addr *prefix, unsigned bits)
{
	unsigned whole = bits / 8;

	if (memcmp(addr->bytes, prefix->bytes, whole) != 0)
		return false;
	return bits % 8 == 0 || (addr->bytes[whole] ^ prefix->bytes[whole]) >> (8 - bits % 8) == 0;
}

int addr_parse(const char *text, struct addr *out)
{
	*out = mapped;
	if (inet_pton(AF_INET, text, out->bytes + MAPPED_PREFIX_LEN) == 1 ||
	    inet_pton(AF_INET6, text, out->bytes) == 1)
		return 0;
	return -EINVAL;
}

struct addr_text addr_text(const struct addr *addr)
{
	struct addr_text out;

	if (addr_is_ipv4(addr))
		inet_ntop(AF_INET, addr_ipv4(addr), out.text, sizeof(out.text));
	else
		inet_ntop(AF_INET6, addr->bytes, out.text, sizeof(out.text));
	return out;
}

ProtobufCBinaryData addr_to_wire(const struct addr *addr)
{
	return (ProtobufCBinaryData){ .len = sizeof(addr->bytes), .data = (uint8_t *)addr->bytes };
}

int addr_from_wire(ProtobufCBinaryData wire, struct addr *out)
{
	if (wire.len != sizeof(out->bytes))
		return -EBADMSG;
	memcpy(out->bytes, wire.data, sizeof(out->bytes));
	return 0;
}

int endpoint_from_wire(ProtobufCBinaryData wire, uint32_t port, struct endpoint *out)
{
	if (port > UINT16_MAX)
		return -EBADMSG;
	out->port = port;
	return addr_from_wire(wire, &out->addr);
}

int endpoint_parse(const char *text, uint16_t default_port, struct endpoint *out)
{
	out->port = default_port;
	if (addr_parse(text, &out->addr) == 0)
		return 0;

	bool bracketed = *text == '[';
	const char *start = text + bracketed;
	size_t len = strcspn(start, bracketed ? "]" : ":");
	char host[INET6_ADDRSTRLEN] = "";
	if (len >= sizeof(host) || !start[len])
		return -EINVAL;
	memcpy(host, start, len);

	const char *rest = start + len + bracketed;
	uint64_t port = default_port;
	if (*rest && (*rest != ':' || number_parse(rest + 1, UINT16_MAX, &port) || !port))
		return -EINVAL;
	out->port = port;
	return addr_parse(host, &out->addr);
}

struct addr_text endpoint_text(const struct endpoint *endpoint)
{
	struct addr_text out;

	snprintf(out.text, sizeof(out.text),
		 addr_is_ipv4(&endpoint->addr) ? "%.45s:%u" : "[%.45s]:%u",
		 addr_text(&endpoint->addr).text, endpoint->port);
	return out;
}

bool endpoint_equal(const struct endpoint *a, const struct endpoint *b)
{
	return a->port == b->port && addr_equal(&a->addr, &b->addr);
}

socklen_t endpoint_to_sockaddr(const struct endpoint *endpoint, union sockaddr_any *out)
{
	memset(out, 0, sizeof(*out));
	if (addr_is_ipv4(&endpoint->addr)) {
		out->in.sin_family = AF_INET;
		out->in.sin_port = htons(endpoint->port);
		memcpy(&out->in.sin_addr, addr_ipv4(&endpoint->addr), sizeof(out->in.sin_addr));
		return sizeof(out->in);
	}
	out->in6.sin6_family = AF_INET6;
	out->in6.sin6_port = htons(endpoint->port);
	memcpy(&out->in6.sin6_addr, endpoint->addr.bytes, sizeof(out->in6.sin6_addr));
	return sizeof(out->in6);
}

int endpoint_from_sockaddr(const struct sockaddr *sa, struct endpoint *out)
{
	if (sa->sa_family == AF_INET) {
		const struct sockaddr_in *in = (const struct sockaddr_in *)sa;

		*out = (struct endpoint){ addr_from_ipv4(&in->sin_addr), ntohs(in->sin_port) };
		return 0;
	}
	if (sa->sa_family == AF_INET6) {
		const struct sockaddr_in6 *in6 = (const struct sockaddr_in6 *)sa;

		memcpy(out->addr.bytes, &in6->sin6_addr, sizeof(out->addr.bytes));
		out->port = ntohs(in6->sin6_port);
		return 0;
	}
	return -EAFNOSUPPORT;
}
