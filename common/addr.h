/* IP addresses of both families in one comparable type. */
#pragma once

#include <netinet/in.h>
#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>
#include <sys/socket.h>

/* An IPv4 address is held mapped, as ::ffff:a.b.c.d, and is dialled as IPv4. */
struct addr {
	uint8_t bytes[16];
};

/* Has no padding, so it may be hashed and compared as bytes. The port is in host order. */
struct endpoint {
	struct addr addr;
	uint16_t port;
};

union sockaddr_any {
	struct sockaddr sa;
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
};

/* Returned by value, so that addr_text(&a).text can be an argument. */
struct addr_text {
	char text[INET6_ADDRSTRLEN + sizeof("[]:65535")];
};

/* Four bytes in network order, and back. */
struct addr addr_from_ipv4(const void *bytes);
const uint8_t *addr_ipv4(const struct addr *addr);

bool addr_is_ipv4(const struct addr *addr);
bool addr_equal(const struct addr *a, const struct addr *b);

/* Whether the first `bits` of 128 are the same; an IPv4 /n has 96 + n. */
bool addr_in_prefix(const struct addr *addr, const struct addr *prefix, unsigned bits);

/* A dotted quad or an IPv6 address without brackets. Returns 0 or -EINVAL. */
int addr_parse(const char *text, struct addr *out);
struct addr_text addr_text(const struct addr *addr);

/* In a message an address is its 16 bytes. The first borrows; the others return 0 or -EBADMSG. */
ProtobufCBinaryData addr_to_wire(const struct addr *addr);
int addr_from_wire(ProtobufCBinaryData wire, struct addr *out);
int endpoint_from_wire(ProtobufCBinaryData wire, uint32_t port, struct endpoint *out);

/* ADDR, IPV4:PORT, [IPV6] or [IPV6]:PORT. Returns 0 or -EINVAL. */
int endpoint_parse(const char *text, uint16_t default_port, struct endpoint *out);
struct addr_text endpoint_text(const struct endpoint *endpoint);
bool endpoint_equal(const struct endpoint *a, const struct endpoint *b);

socklen_t endpoint_to_sockaddr(const struct endpoint *endpoint, union sockaddr_any *out);
/* Returns 0 or -EAFNOSUPPORT. */
int endpoint_from_sockaddr(const struct sockaddr *sa, struct endpoint *out);
