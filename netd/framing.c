/* Distrusts the guest. Payload may pass for a frame, but only for one that it could have sent. */
#include "netd/framing.h"

#include <net/ethernet.h>

#include "common/util.h"
#include "netd/packet.h"

size_t framing_whole(struct reader stream, size_t most)
{
	const uint8_t *start = stream.data;
	size_t len = 0;

	while (!reader_failed(framing_take(&stream)) &&
	       (!len || (size_t)(stream.data - start) <= most))
		len = stream.data - start;
	return len;
}

static bool starts_frame(struct reader stream)
{
	uint32_t len = reader_u32(&stream);
	size_t packet;

	reader_take(&stream, 2 * ETHER_ADDR_LEN);
	switch (reader_u16(&stream)) {
	case ETHERTYPE_ARP:
		packet = ARP_SIZE;
		break;
	case ETHERTYPE_IP:
		reader_u16(&stream);
		packet = reader_u16(&stream);
		break;
	case ETHERTYPE_IPV6:
		reader_u32(&stream);
		packet = IPV6_HEADER_SIZE + reader_u16(&stream);
		break;
	default:
		return false;
	}
	/* A VMM may pad a short frame. */
	return len == ETHER_HDR_LEN + packet || len == MAX(ETHER_HDR_LEN + packet, ETH_ZLEN);
}

bool framing_seek(struct reader *stream)
{
	for (; stream->len >= FRAMING_SEEK_SIZE; reader_u8(stream))
		if (starts_frame(*stream))
			return true;
	return false;
}
