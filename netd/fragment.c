/* Distrusts the guest: overlapping fragments could be read in two ways, so they are read in none.
 */
#include "netd/fragment.h"

#include <errno.h>
#include <stdlib.h>

#include "common/util.h"

#define BLOCK 8

struct partial {
	struct packet first; /* to arrive; its payload is not kept */
	int64_t started;
	size_t received, end;
	bool has_last, spoiled;
	uint8_t blocks[PACKET_MAX / BLOCK / 8 + 1];
	uint8_t data[];
};

static bool belongs(const struct partial *partial, const struct packet *packet)
{
	return partial->first.id == packet->id && partial->first.protocol == packet->protocol &&
	       addr_equal(&partial->first.source, &packet->source) &&
	       addr_equal(&partial->first.destination, &packet->destination);
}

static struct partial **slot_for(struct fragments *fragments, const struct packet *packet,
				 int64_t now)
{
	struct partial **spare = fragments->partials;

	for (size_t i = 0; i < COUNT(fragments->partials); i++) {
		struct partial **slot = &fragments->partials[i];

		if (*slot && now - (*slot)->started >= FRAGMENT_LIFE_MS)
			free(MOVE(*slot));
		if (*slot && belongs(*slot, packet))
			return slot;
		if (*spare && (!*slot || (*slot)->started < (*spare)->started))
			spare = slot;
	}
	free(*spare);
	*spare = xmalloc(sizeof(**spare) + PACKET_MAX);
	**spare = (struct partial){ .first = *packet, .started = now };
	return spare;
}

static bool fits(const struct partial *partial, const struct packet *packet, size_t end)
{
	size_t header = addr_is_ipv4(&packet->source) ? IPV4_HEADER_SIZE : 0;

	if (!packet->payload.len || end > PACKET_MAX - header)
		return false;
	if (packet->more_fragments)
		return end % BLOCK == 0 && (!partial->has_last || end < partial->end);
	return !partial->has_last && end > partial->end;
}

static bool insert(struct partial *partial, const struct packet *packet)
{
	size_t end = packet->offset + packet->payload.len;

	if (!fits(partial, packet, end))
		return false;
	for (size_t block = packet->offset / BLOCK; block * BLOCK < end; block++) {
		if (isset(partial->blocks, block))
			return false;
		setbit(partial->blocks, block);
	}
	memcpy(partial->data + packet->offset, packet->payload.data, packet->payload.len);
	partial->received += packet->payload.len;
	partial->end = MAX(partial->end, end);
	partial->has_last |= !packet->more_fragments;
	return true;
}

int fragments_add(struct fragments *fragments, struct packet *packet, int64_t now)
{
	struct partial **slot = slot_for(fragments, packet, now);
	struct partial *partial = *slot;

	free(MOVE(fragments->finished));
	partial->spoiled = partial->spoiled || !insert(partial, packet);
	if (partial->spoiled)
		return -EBADMSG;
	if (!partial->has_last || partial->received < partial->end)
		return -EAGAIN;
	fragments->finished = MOVE(*slot);
	*packet = (struct packet){ .source = packet->source,
				   .destination = packet->destination,
				   .protocol = packet->protocol,
				   .payload = reader_of(partial->data, partial->end) };
	return 0;
}

void fragments_free(struct fragments *fragments)
{
	for (size_t i = 0; i < COUNT(fragments->partials); i++)
		free(MOVE(fragments->partials[i]));
	free(MOVE(fragments->finished));
}
