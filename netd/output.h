/* Frames for the guest. Whatever exceeds the MTU is cut into segments or fragments here. */
#pragma once

#include "netd/flow.h"

/* The most TCP data that fits one frame of either family. */
#define OUTPUT_DATA_MAX 65472

/* To the guest's MAC, or to everyone's. */
void output_frame(struct netd *netd, bool broadcast, uint16_t ethertype, struct reader body);

/* These two write to their data and, for UDP, to room for a header in front of it. */
void output_icmp(struct netd *netd, const struct addr *from, const struct addr *to,
		 uint8_t *message, size_t len);
void output_udp(struct netd *netd, const struct flow_key *key, uint8_t *data, size_t len);
/* Takes the ports from `key`. The data may be of any length. */
void output_tcp(struct netd *netd, const struct flow_key *key, struct segment segment, size_t mss);

/* The most data that a frame with offloads carries: whole segments. */
static inline size_t output_frame_data(size_t mss)
{
	return OUTPUT_DATA_MAX - OUTPUT_DATA_MAX % mss;
}

/* A segment without data. */
void output_tcp_control(struct netd *netd, const struct flow_key *key, struct segment segment);

/*
 * Reports `error` about a packet of this flow as a router would, if ICMP has a
 * word for it. `quote` is the second word of that packet's transport header; `mtu` goes with
 * EMSGSIZE.
 */
void output_error(struct netd *netd, const struct flow_key *key, int error, uint32_t quote,
		  unsigned mtu);
