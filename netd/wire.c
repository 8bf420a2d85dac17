/* Distrusts the guest's numbers: one that is out of range changes nothing. */
#include "netd/wire.h"

#include <netinet/tcp.h>
#include <time.h>

#include "netd/output.h"

#define MSS_MIN 88
#define MSS_DEFAULT 536
/* Whole pages, which the kernels on both sides move faster than the few bytes more that would fit.
 */
#define OWN_MSS_MAX (60 * 1024)
#define OWN_SCALE 7

/* Data on its way to the guest. It is empty between calls into a stack. */
static struct segment joined;

static uint16_t link_mss(const struct wire *wire)
{
	return wire->flow->netd->interface.mtu - SEGMENT_HEADER_SIZE -
	       packet_header_size(&wire->flow->key.guest.addr);
}

/* By the clock, so that a guest in TIME_WAIT takes a new SYN. The link has no third party. */
void wire_init(struct wire *wire, struct flow *flow)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	uint32_t first = ((uint64_t)now.tv_sec * 1000000000 + now.tv_nsec) / 64;
	*wire = (struct wire){
		.flow = flow, .first = first, .acked = first, .sent = first, .scaled = true
	};
}

void wire_take_syn(struct wire *wire, const struct segment *syn)
{
	uint16_t mss = syn->mss ? MAX(syn->mss, MSS_MIN) : MSS_DEFAULT;

	wire->mss = MIN(MIN(mss, link_mss(wire)), OUTPUT_DATA_MAX);
	wire->scaled = syn->scaled;
	wire->guest_scale = syn->scale;
	wire->window = syn->window;
	wire->received = wire->expected = wire->told_received = syn->seq + 1;
	wire->edge = wire->told_edge = wire->received + UINT16_MAX;
}

bool wire_take_ack(struct wire *wire, const struct segment *segment)
{
	uint32_t window = (uint32_t)segment->window << wire->guest_scale;

	if (segment->ack - wire->acked > wire->sent - wire->acked)
		return false;
	bool news = segment->ack != wire->acked || window > wire->window;

	wire->acked = segment->ack;
	wire->window = window;
	return news;
}

void wire_note_room(struct wire *wire, uint32_t received, uint32_t room)
{
	uint32_t edge =
		received + MIN(room, (uint32_t)UINT16_MAX << (wire->scaled ? OWN_SCALE : 0));

	wire->received = received;
	wire->room = room;
	if (seq_after(edge, wire->edge))
		wire->edge = edge;
}

/* Adds our acknowledgement and window, of which the guest is about to be told. */
static struct segment stamped(struct wire *wire, struct segment segment)
{
	segment.flags |= TH_ACK;
	segment.ack = wire->told_received = wire->received;
	segment.window = (wire->edge - wire->received) >> (wire->scaled ? OWN_SCALE : 0);
	wire->told_edge = wire->edge;
	return segment;
}

void wire_flush(struct wire *wire)
{
	if (!joined.flags)
		return;
	output_tcp(wire->flow->netd, &wire->flow->key, stamped(wire, joined), wire->mss);
	joined = (struct segment){ 0 };
}

void wire_send_data(struct wire *wire, uint32_t seq, struct reader data, bool fin)
{
	uint32_t end = seq + data.len + fin;

	if (seq != (uint32_t)(joined.seq + joined.data.len) ||
	    (data.len && (uintptr_t)data.data != (uintptr_t)joined.data.data + joined.data.len))
		wire_flush(wire);
	if (joined.flags)
		joined.data.len += data.len;
	else
		joined = (struct segment){ .seq = seq, .data = data };
	joined.flags |= TH_PUSH | (fin ? TH_FIN : 0);
	wire->fin_sent |= fin;
	if (seq_after(end, wire->sent))
		wire->sent = end;
}

static void send_control(const struct wire *wire, struct segment segment)
{
	output_tcp_control(wire->flow->netd, &wire->flow->key, segment);
}

void wire_send_syn(struct wire *wire, bool answer)
{
	send_control(wire, (struct segment){ .seq = wire->first - 1,
					     .ack = wire->received,
					     .flags = TH_SYN | (answer ? TH_ACK : 0),
					     .window = UINT16_MAX,
					     .mss = MIN(link_mss(wire), OWN_MSS_MAX),
					     .scaled = wire->scaled,
					     .scale = OWN_SCALE });
}

/* After a probe of a closed window, `sent` is outside it, where the guest would not look. */
static uint32_t acceptable_seq(const struct wire *wire)
{
	return wire->acked + MIN(wire->sent - wire->acked, wire->window);
}

void wire_send_ack(struct wire *wire)
{
	send_control(wire, stamped(wire, (struct segment){ .seq = acceptable_seq(wire) }));
}

void wire_send_news(struct wire *wire)
{
	if (wire->received != wire->told_received || wire->edge != wire->told_edge)
		wire_send_ack(wire);
}

void wire_send_probe(struct wire *wire)
{
	send_control(wire, stamped(wire, (struct segment){ .seq = wire->acked - 1 }));
}

/* If data was lost the number is wrong; the guest then asks, and is reset as one with no flow. */
void wire_send_reset(struct wire *wire)
{
	send_control(wire, stamped(wire, (struct segment){ .seq = acceptable_seq(wire),
							   .flags = TH_RST }));
}
