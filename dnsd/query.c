/* Reads queries and writes replies. Distrusts the guest. */
#include "dnsd/query.h"

#include <errno.h>

#include "dnsd/answer.h"

#define OPT_SIZE (1 + NS_RRFIXEDSZ)

/* Leaves no name if a label holds a dot, which would read as two labels in a rule. */
static int name_parse(struct reader *message, struct hostname *out)
{
	uint8_t text[NS_MAXCDNAME];
	size_t len = 0;
	bool dotted = false;

	for (struct reader label; (label = reader_vec8(message)).len;) {
		if (label.len > NS_MAXLABEL || len + label.len + 1 >= sizeof(text))
			return -EBADMSG;
		dotted = dotted || memchr(label.data, '.', label.len);
		memcpy(text + len, label.data, label.len);
		len += label.len;
		text[len++] = '.';
	}
	hostname_parse(reader_of(text, dotted ? 0 : len), out);
	return 0;
}

static int opt_parse(struct reader *message, struct query *out)
{
	uint8_t owner = reader_u8(message);
	uint16_t type = reader_u16(message);
	uint16_t udp_size = reader_u16(message);
	uint8_t version = reader_u32(message) >> 16;

	reader_vec16(message);
	out->edns = true;
	out->udp_max = MIN(MAX(udp_size, NS_PACKETSZ), QUERY_UDP_MAX);
	if (version)
		out->unsupported = ns_r_badvers;
	return owner || type != ns_t_opt ? -EBADMSG : 0;
}

int query_parse(struct reader message, struct query *out)
{
	out->id = reader_u16(&message);
	out->flags = reader_u16(&message);
	uint16_t questions = reader_u16(&message);
	uint32_t answers_and_authority = reader_u32(&message);
	uint16_t additional = reader_u16(&message);
	struct reader asked = message;

	if (message.len > QUERY_SIZE_MAX - NS_HFIXEDSZ || out->flags & FLAG_REPLY ||
	    questions != 1 || answers_and_authority || additional > 1 ||
	    name_parse(&message, &out->question.name))
		return -EBADMSG;
	out->question.type = reader_u16(&message);
	uint16_t class = reader_u16(&message);
	if (reader_failed(message))
		return -EBADMSG;
	out->asked_len = asked.len - message.len;
	reader_copy(&asked, out->asked, out->asked_len);

	out->unsupported = out->flags & FLAG_OPCODE || class != ns_c_in ? ns_r_notimpl : 0;
	out->udp_max = NS_PACKETSZ;
	out->edns = false;
	if (additional && opt_parse(&message, out))
		return -EBADMSG;
	return reader_done(&message) ? 0 : -EBADMSG;
}

/* Returns how many records fitted in `room` bytes. */
static unsigned add_records(struct reader records, uint32_t ttl, size_t room, struct buf *out)
{
	unsigned count = 0;

	for (struct record record; record_next(&records, &record); count++) {
		if (record.whole.len > room)
			break;
		room -= record.whole.len;
		buf_add(out, record.whole.data, record.whole.len);
		uint8_t *at = out->data + out->len - record.data.len - NS_INT16SZ - NS_INT32SZ;
		NS_PUT32(ttl, at);
	}
	return count;
}

static void add_opt(ns_rcode rcode, struct buf *out)
{
	buf_add_uint(out, 0, 1);
	buf_add_uint(out, ns_t_opt, 2);
	buf_add_uint(out, QUERY_UDP_MAX, 2);
	buf_add_uint(out, (uint32_t)rcode >> 4 << 24, 4);
	buf_add_uint(out, 0, 2);
}

void query_reply(const struct query *query, const struct answer *answer, uint32_t ttl, size_t max,
		 struct buf *out)
{
	size_t start = out->len;
	size_t room = max - NS_HFIXEDSZ - query->asked_len - (query->edns ? OPT_SIZE : 0);
	uint16_t flags =
		(query->flags & (FLAG_OPCODE | FLAG_RECURSION_DESIRED | FLAG_CHECKING_DISABLED)) |
		FLAG_REPLY | FLAG_RECURSION_AVAILABLE | (answer->rcode & FLAG_RCODE);

	buf_reserve(out, NS_HFIXEDSZ);
	out->len += NS_HFIXEDSZ;
	buf_add(out, query->asked, query->asked_len);
	unsigned count = add_records(buf_reader(&answer->records), ttl, room, out);
	unsigned n_answers = MIN(count, answer->n_answers);
	if (query->edns)
		add_opt(answer->rcode, out);
	if (answer->truncated || answer->records.len > room)
		flags |= FLAG_TRUNCATED;

	uint8_t *header = out->data + start;
	const uint16_t words[] = { query->id, flags, 1, n_answers, count - n_answers, query->edns };
	for (size_t i = 0; i < COUNT(words); i++)
		NS_PUT16(words[i], header);
}
