#include "netd/outbox.h"

#include <stdlib.h>

#include "netd/packet.h"

/* What malloc takes for even one byte. */
#define PIECE_OVERHEAD (sizeof(struct piece) + 32)

struct piece {
	uint32_t seq, mark;
	uint32_t len;
	uint8_t *data;
};

static uint32_t marks_for(size_t len)
{
	return howmany(len, MARK_BYTES);
}

// NOLINTNEXTLINE(readability-non-const-parameter): it is freed later
void outbox_add(struct outbox *outbox, uint8_t *data, size_t len)
{
	struct piece piece = { outbox->end, outbox->end_mark, len, data };

	buf_add(&outbox->pieces, &piece, sizeof(piece));
	outbox->end += len;
	outbox->end_mark += marks_for(len);
	outbox->held += len + PIECE_OVERHEAD;
}

void outbox_drop(struct outbox *outbox, uint32_t acked)
{
	while (outbox->pieces.len) {
		struct piece *piece = (struct piece *)outbox->pieces.data;

		if (seq_after(piece->seq + piece->len, acked))
			return;
		outbox->held -= piece->len + PIECE_OVERHEAD;
		free(piece->data);
		buf_consume(&outbox->pieces, sizeof(*piece));
	}
	buf_free(&outbox->pieces);
}

/* The last piece that starts by this mark or byte. */
static const struct piece *find(const struct outbox *outbox, uint32_t number, bool is_mark)
{
	const struct piece *first = (const struct piece *)outbox->pieces.data;

	for (size_t count = outbox->pieces.len / sizeof(*first); count > 1; count -= count / 2) {
		const struct piece *middle = first + count / 2;

		if (!seq_after(is_mark ? middle->mark : middle->seq, number))
			first = middle;
	}
	return first;
}

uint32_t outbox_mark(const struct outbox *outbox, uint32_t seq)
{
	if (!seq_after(outbox->end, seq))
		return outbox->end_mark + (seq - outbox->end);
	const struct piece *piece = find(outbox, seq, false);

	return piece->mark + (seq - piece->seq) / MARK_BYTES;
}

struct stretch outbox_take(const struct outbox *outbox, uint32_t *mark, uint32_t end)
{
	const struct piece *piece = find(outbox, *mark, true);
	struct reader bytes = reader_of(piece->data, piece->len);
	size_t skipped = (size_t)(*mark - piece->mark) * MARK_BYTES;

	reader_take(&bytes, skipped);
	bytes = reader_take(&bytes, MIN(bytes.len, (size_t)(end - *mark) * MARK_BYTES));
	*mark = reader_failed(bytes) ? end : *mark + marks_for(bytes.len);
	return (struct stretch){ piece->seq + skipped, bytes };
}
