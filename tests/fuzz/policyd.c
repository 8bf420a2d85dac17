/*
 * policyd, against every other daemon and the monitor. The calls that would reach a network are
 * replaced here, and no flow may be aimed at a multicast address, which no sample allows. Beside
 *the steps of stage.h:
 *
 *	f PROTOCOL ADDRESS PORT	netd opens a flow
 *	i WIRE NAME		tlsd identifies the last
 *	l ADDRESS NAME		dnsd looks a name up, and reports this answer
 *	L			netd and tlsd ask for their links, which starts dnsd and secretd
 *	p PROTOCOL		a published port; each write to its socket is from a peer
 *	u			another policy, as the mood picks it
 */
#include <errno.h>
#include <unistd.h>

#include "common/arena.h"
#include "common/own_addrs.h"
#include "policyd/policyd.h"
#include "proto/audit.pb-c.h"
#include "proto/dns.pb-c.h"
#include "proto/supervise.pb-c.h"
#include "tests/fuzz/stage.h"

static struct policyd *policyd;
static uint64_t last_flow;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
WRAPS(accept4);
WRAPS(bind);
WRAPS(connect);
WRAPS(own_addrs_read);
WRAPS(recvmsg);
WRAPS(setsockopt);
WRAPS(socket);

int __wrap_socket(int family, int type, UNUSED int protocol)
{
	if (family == AF_NETLINK)
		return socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0);
	return stage_socket(type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC));
}

int __wrap_connect(UNUSED int fd, __CONST_SOCKADDR_ARG address, UNUSED socklen_t len)
{
	static const int errors[] = { [3] = EALREADY, ECONNREFUSED, ENETUNREACH };
	struct addr multicast;
	struct endpoint to;

	addr_parse("ff00::", &multicast);
	EXPECT(endpoint_from_sockaddr(address.__sockaddr__, &to) || to.port == 53 ||
	       !addr_in_prefix(&to.addr, &multicast, 8));
	errno = errors[stage_mood % COUNT(errors)];
	return errno ? -1 : 0;
}

int __wrap_bind(UNUSED int fd, UNUSED __CONST_SOCKADDR_ARG address, UNUSED socklen_t len)
{
	return 0;
}

int __wrap_setsockopt(UNUSED int fd, UNUSED int level, UNUSED int name, UNUSED const void *value,
		      UNUSED socklen_t len)
{
	return 0;
}

int __wrap_own_addrs_read(struct buf *out)
{
	buf_add(out, sample_interface()->gateway6.data, sizeof(struct addr));
	return 0;
}

static socklen_t name_peer(uint8_t byte, void *out)
{
	struct reader pick = reader_of(&byte, 1);

	return endpoint_to_sockaddr(&(struct endpoint){ fuzz_addr(&pick), 4000 }, out);
}

int __wrap_accept4(int listener, __SOCKADDR_ARG address, socklen_t *len, UNUSED int flags)
{
	int byte = stage_take_call(listener);

	if (byte < 0)
		return -1;
	*len = name_peer(byte, address.__sockaddr__);
	return stage_socket(SOCK_STREAM);
}

ssize_t __wrap_recvmsg(int fd, struct msghdr *message, int flags)
{
	ssize_t got = recvmsg(fd, message, flags);

	if (got > 0 && message->msg_name)
		message->msg_namelen =
			name_peer(*(uint8_t *)message->msg_iov->iov_base, message->msg_name);
	return got;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

static void open_flow(struct reader rest)
{
	OpenFlow open = OPEN_FLOW__INIT;

	open.protocol = fuzz_pick(&rest, PROTOCOL__ICMP + 1);
	struct addr addr = fuzz_addr(&rest);
	open.ticket = stage_serial();
	open.address = addr_to_wire(&addr);
	open.port = fuzz_number(&rest);
	open.guest_port = 4000;
	ipc_send(stage_channel(ROLE__NETD), &open.base);
}

static void identify(struct arena *arena, struct reader rest)
{
	Identify message = IDENTIFY__INIT;

	message.id = last_flow;
	message.wire = fuzz_pick(&rest, WIRE__HTTP + 1);
	message.name = arena_copy(arena, rest);
	ipc_send(stage_channel(ROLE__TLSD), &message.base);
}

static void look_up(struct arena *arena, struct reader rest)
{
	CheckLookup check = CHECK_LOOKUP__INIT;
	ReportAnswer report = REPORT_ANSWER__INIT;
	struct addr addr = fuzz_addr(&rest);
	ProtobufCBinaryData wire = addr_to_wire(&addr);

	check.ticket = report.ticket = stage_serial();
	check.name = report.name = arena_copy(arena, rest);
	check.type = report.type = 1;
	check.server = sample_interface()->gateway4;
	report.addresses = &wire;
	report.n_addresses = 1;
	report.ttl = 60;
	ipc_send(stage_channel(ROLE__DNSD), &check.base);
	ipc_send(stage_channel(ROLE__DNSD), &report.base);
}

static void publish(struct reader rest)
{
	AUTO_ARENA struct arena arena = { 0 };
	const Policy *sample =
		arena_unpack(&arena, &policy__descriptor, sample_policy(0), SIZE_MAX);
	PutPort put = PUT_PORT__INIT;

	put.port = sample->ports[fuzz_pick(&rest, sample->n_ports)];
	stage_send(stage_channel(ROLE__MONITOR), &put.base, put.port->protocol ? "d" : "s");
	stage_configure("");
}

static void step(uint8_t letter, struct reader rest)
{
	AUTO_ARENA struct arena arena = { 0 };
	NeedLink need = NEED_LINK__INIT;

	if (letter == 'f') {
		open_flow(rest);
	} else if (letter == 'i') {
		identify(&arena, rest);
	} else if (letter == 'l') {
		look_up(&arena, rest);
	} else if (letter == 'L') {
		for (need.peer = ROLE__DNSD; need.peer <= ROLE__SECRETD; need.peer++)
			ipc_send(
				stage_channel(need.peer == ROLE__SECRETD ? ROLE__TLSD : ROLE__NETD),
				&need.base);
	} else if (letter == 'p') {
		publish(rest);
	} else if (letter == 'u') {
		stage_configure("");
	}
}

static void hear(struct ipc_message *message)
{
	Applied applied = APPLIED__INIT;

	applied.generation = policyd->generation;
	if (HEARD(message, guest_stream__descriptor))
		last_flow = ((const GuestStream *)message->body)->id;
	else if (HEARD(message, sync__descriptor) && stage_mood < 6)
		ipc_send(message->channel, message->body);
	for (Role role = ROLE__NETD; HEARD(message, accepted__descriptor) && role <= ROLE__SECRETD;
	     role++)
		ipc_send(stage_mood < 6 ? stage_channel(role) : NULL, &applied.base);
}

static void begin(void)
{
	Endpoint resolver = ENDPOINT__INIT;
	Resolvers resolvers = RESOLVERS__INIT;

	/* The policy that publishes nothing closes the ports of the script before. */
	stage_mood = SAMPLE_WITHOUT_SECRET;
	stage_configure("");
	stage_mood = 0;
	stage_configure("");
	resolver.address = sample_interface()->guest4;
	resolver.port = 53;
	resolvers.resolvers = (Endpoint *[]){ &resolver };
	resolvers.n_resolvers = 1;
	ipc_send(stage_channel(ROLE__MONITOR), &resolvers.base);
}

static void opened(Role peer, void *arg)
{
	if (peer == ROLE__MONITOR)
		policyd = arg;
}

/* What it held when it exited is no leak, so it stays within the leak checker's reach. */
static void died(void)
{
	static struct buf graves;

	buf_add(&graves, policyd, sizeof(*policyd));
	memset(policyd, 0, sizeof(*policyd));
}

const struct play play = {
	.begin = begin, .step = step, .hear = hear, .opened = opened, .died = died
};
