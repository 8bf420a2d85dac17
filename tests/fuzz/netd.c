/*
 * netd: frames, ARP, NDP, DHCP, fragments, datagrams and TCP. Every IP packet that it sends must
 * parse and have a good checksum. Beside the steps of stage.h:
 *
 *	e TYPE BYTES				a frame
 *	i FROM TO PROTOCOL BYTES		a packet, with its checksums made good
 *	u FROM TO PORT BYTES			a UDP datagram
 *	F FROM TO ID OFFSET MORE BYTES		a fragment of one
 *	T FLAGS SEQ ACK WINDOW REPEAT BYTES	a segment, numbered from the last that netd sent
 *	o FROM TO PORT				a new TCP flow of the guest's, for "T"
 *	S INHERITED SPLIT BYTES			a stream socket carries these, in two writes
 *	n PROTOCOL				a peer of a published port
 *	H WRITTEN				tlsd steps out of the last flow that went to it
 *
 * In mood 1, TCP flows go to tlsd.
 */
#include <net/ethernet.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "netd/packet.h"
#include "tests/fuzz/strands.h"

#define GUEST_PORT 4000
#define DATA_MAX 1400

static int vmm = -1;
static uint64_t joined;

/* The TCP flow that was last heard of, as the guest would go on with it. */
static struct {
	struct packet packet;
	struct segment segment;
} next;

static void check_frame(struct reader frame)
{
	struct packet packet;
	struct segment segment;

	reader_take(&frame, 2 * ETHER_ADDR_LEN);
	uint16_t type = reader_u16(&frame);
	if (type == ETHERTYPE_ARP)
		return;
	EXPECT(packet_parse(type, frame, &packet) == 0);
	EXPECT(packet_is_fragment(&packet) || packet_verify(&packet));
	if (packet.protocol != IPPROTO_TCP)
		return;
	EXPECT(segment_parse(packet.payload, &segment) == 0);
	if (segment.flags & TH_RST)
		return;
	next.packet.source = packet.destination;
	next.packet.destination = packet.source;
	next.segment.source_port = segment.destination_port;
	next.segment.destination_port = segment.source_port;
	next.segment.seq = segment.ack;
	next.segment.ack = segment.seq + segment.data.len + !!(segment.flags & (TH_SYN | TH_FIN));
}

static void read_frames(void)
{
	static uint8_t space[2 * PACKET_MAX];

	for (ssize_t got; (got = read(vmm, space, sizeof(space))) > 0;)
		check_frame(reader_of(space, got));
}

static void send_frame(uint16_t type, struct reader head, struct reader body)
{
	AUTO_BUF struct buf frame = { 0 };

	buf_add(&frame, sample_interface()->gateway_mac.data, ETHER_ADDR_LEN);
	buf_add(&frame, sample_interface()->mac.data, ETHER_ADDR_LEN);
	buf_add_uint(&frame, type, 2);
	buf_add(&frame, head.data, head.len);
	buf_add(&frame, body.data, body.len);
	send(vmm, frame.data, frame.len, MSG_NOSIGNAL);
}

static void send_packet(const struct packet *packet)
{
	uint8_t header[PACKET_HEADER_MAX];

	send_frame(addr_is_ipv4(&packet->source) ? ETHERTYPE_IP : ETHERTYPE_IPV6,
		   reader_of(header, packet_write_header(packet, header)), packet->payload);
}

static struct packet take_addresses(struct reader *rest)
{
	struct packet packet = { .source = fuzz_addr(rest), .protocol = IPPROTO_UDP };

	packet.destination = fuzz_addr(rest);
	return packet;
}

static void send_transport(uint8_t letter, struct reader rest)
{
	static const uint8_t protocols[] = { IPPROTO_ICMP, IPPROTO_ICMPV6, IPPROTO_TCP,
					     IPPROTO_UDP };
	static const uint16_t ports[] = { 67, 53, 443, 547 };
	AUTO_BUF struct buf message = { 0 };
	struct packet packet = take_addresses(&rest);

	if (letter == 'u') {
		buf_add_uint(&message, GUEST_PORT, 2);
		buf_add_uint(&message, FUZZ_PICK(&rest, ports), 2);
		buf_add_uint(&message, (DATAGRAM_HEADER_SIZE + rest.len) << 16, 4);
	} else {
		packet.protocol = FUZZ_PICK(&rest, protocols);
	}
	buf_add(&message, rest.data, rest.len);
	if (message.len <
	    (packet.protocol == IPPROTO_TCP ? SEGMENT_HEADER_SIZE : DATAGRAM_HEADER_SIZE))
		return;
	packet_seal(&packet, message.data, message.len, reader_of(NULL, 0));
	send_packet(&packet);
}

static void send_fragment(struct reader rest)
{
	struct packet packet = take_addresses(&rest);

	packet.id = fuzz_pick(&rest, 256);
	unsigned offset = fuzz_pick(&rest, 256);
	packet.offset = 8 * (offset < 128 ? offset : offset + 8192 - 256);
	packet.more_fragments = fuzz_pick(&rest, 2);
	packet.payload = rest;
	send_packet(&packet);
}

static void send_segment(struct segment segment, struct reader data)
{
	uint8_t space[SEGMENT_HEADER_MAX + DATA_MAX];
	uint8_t *at = space + SEGMENT_HEADER_MAX;

	reader_copy(&data, at, segment.data.len);
	uint8_t *header = segment_write_header(&segment, at);
	next.packet.protocol = IPPROTO_TCP;
	packet_seal(&next.packet, header, at + segment.data.len - header, reader_of(NULL, 0));
	send_packet(&next.packet);
}

static void send_segments(struct reader rest)
{
	static const uint8_t flags[] = {
		TH_ACK, TH_ACK | TH_PUSH, TH_ACK | TH_FIN, TH_ACK | TH_SYN,
		TH_RST, TH_ACK | TH_RST,  TH_SYN,	   TH_ACK | TH_URG
	};
	static const int32_t shifts[] = { 0, 1, -1, 5, -5, 1400, -1400, 65535, 131070, INT32_MIN };
	static const uint16_t windows[] = { 65535, 0, 1, 1000 };
	static const uint8_t zeros[DATA_MAX];
	struct segment segment = next.segment;

	segment.flags = FUZZ_PICK(&rest, flags);
	segment.seq += FUZZ_PICK(&rest, shifts);
	segment.ack += FUZZ_PICK(&rest, shifts);
	segment.window = FUZZ_PICK(&rest, windows);
	unsigned repeats = 20 * fuzz_pick(&rest, 8);
	segment.data.len = MIN(rest.len, DATA_MAX);
	send_segment(segment, rest);
	for (; repeats; repeats--) {
		segment.seq += segment.data.len;
		segment.data.len = DATA_MAX;
		send_segment(segment, reader_of(zeros, DATA_MAX));
		if (repeats % 8 == 0)
			stage_settle();
	}
}

static void open_flow(struct reader rest)
{
	struct segment syn = { .source_port = GUEST_PORT, .flags = TH_SYN, .window = UINT16_MAX };

	next.packet = take_addresses(&rest);
	syn.destination_port = fuzz_number(&rest);
	syn.mss = fuzz_number(&rest);
	syn.scale = fuzz_pick(&rest, 16);
	syn.scaled = syn.scale;
	syn.seq = -fuzz_number(&rest);
	send_segment(syn, rest);
}

static void announce_peer(struct reader rest)
{
	InboundFlow flow = INBOUND_FLOW__INIT;

	flow.protocol = fuzz_pick(&rest, 2);
	struct addr peer = fuzz_addr(&rest);
	flow.id = stage_serial();
	flow.address = addr_to_wire(&peer);
	flow.port = flow.guest_port = GUEST_PORT;
	stage_send(stage_channel(ROLE__POLICYD), &flow.base, flow.protocol ? "d" : "s");
}

static void join_tlsd(struct ipc *channel, uint64_t ticket)
{
	Grant grant = GRANT__INIT;

	grant.ticket = ticket;
	grant.id = joined = stage_serial();
	grant.to_tlsd = true;
	strands_add(grant.id, ROLE__TLSD);
	ipc_send(channel, &grant.base);
}

static void hand_over(struct reader rest)
{
	Handover handover = HANDOVER__INIT;

	handover.id = joined;
	handover.written = fuzz_pick(&rest, 256);
	stage_send(stage_channel(ROLE__POLICYD), &handover.base, "s");
}

/* Returns the VMM's end. */
static int attach(int type, bool inherited)
{
	Attach message = ATTACH__INIT;
	int ends[2];

	EXPECT(socketpair(AF_UNIX, type | SOCK_NONBLOCK, 0, ends) == 0);
	message.framing = type == SOCK_STREAM ? ATTACH__FRAMING__STREAM : ATTACH__FRAMING__DATAGRAM;
	message.inherited = inherited;
	ipc_send_fds(stage_channel(ROLE__MONITOR), &message.base, &ends[1], 1);
	close(ends[1]);
	return ends[0];
}

static void attach_vmm(void)
{
	fd_close(&vmm);
	vmm = attach(SOCK_DGRAM, false);
}

static void send_stream(struct reader rest)
{
	int stream = attach(SOCK_STREAM, fuzz_pick(&rest, 2));
	size_t split = fuzz_pick(&rest, 256);
	struct reader first = reader_take(&rest, MIN(split, rest.len));

	send(stream, first.data, first.len, MSG_NOSIGNAL);
	stage_settle();
	send(stream, rest.data, rest.len, MSG_NOSIGNAL);
	stage_settle();
	close(stream);
	stage_settle();
	attach_vmm();
}

static void step(uint8_t letter, struct reader rest)
{
	static const uint16_t types[] = { ETHERTYPE_ARP, ETHERTYPE_IP, ETHERTYPE_IPV6, 0 };

	read_frames();
	if (letter == 'e') {
		uint16_t type = FUZZ_PICK(&rest, types);

		send_frame(type, rest, reader_of("", 0));
	} else if (letter == 'i' || letter == 'u') {
		send_transport(letter, rest);
	} else if (letter == 'F') {
		send_fragment(rest);
	} else if (letter == 'T') {
		send_segments(rest);
	} else if (letter == 'o') {
		open_flow(rest);
	} else if (letter == 'S') {
		send_stream(rest);
	} else if (letter == 'n') {
		announce_peer(rest);
	} else if (letter == 'H') {
		hand_over(rest);
	}
}

static void hear(struct ipc_message *message)
{
	const OpenFlow *open = message->body;

	if (HEARD(message, open_flow__descriptor) && open->protocol == PROTOCOL__TCP &&
	    stage_mood == 1)
		join_tlsd(message->channel, open->ticket);
	else if (HEARD(message, open_flow__descriptor))
		stage_grant(message->channel, open->ticket, open->protocol);
	else if (HEARD(message, need_link__descriptor))
		stage_link(((const NeedLink *)message->body)->peer);
	else if (HEARD(message, piece__descriptor))
		strands_hear(message);
}

static void begin(void)
{
	NetdConfig config = NETD_CONFIG__INIT;

	attach_vmm();
	config.interface = sample_interface();
	config.max_flows = 3;
	ipc_send(stage_channel(ROLE__POLICYD), &config.base);
	memset(&next, 0, sizeof(next));
}

static void end(void)
{
	read_frames();
	strands_clear();
}

const struct play play = { .begin = begin, .end = end, .step = step, .hear = hear };
