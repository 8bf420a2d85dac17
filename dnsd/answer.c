/* Rebuilds a resolver's reply from the few parts that a guest needs. Distrusts the resolver. */
#include "dnsd/answer.h"

#include <errno.h>
#include <resolv.h>
#include <strings.h>

#define POINTER (NS_CMPRSFLGS << 8)
#define TO_QUESTION (POINTER | NS_HFIXEDSZ)

enum {
	SVC_MANDATORY = 0,
	SVC_IPV4HINT = 4,
	SVC_ECH = 5,
	SVC_IPV6HINT = 6
};

struct builder {
	ns_msg message;
	struct answer *answer;
	size_t records_at;	/* where in a reply the records will start */
	char name[NS_MAXDNAME]; /* the end of the chain so far */
	uint16_t name_pointer;	/* and how a reply refers to it */
};

/* Types whose data has a fixed size, or names that may point into the message (RFC 3597). */
static const struct layout {
	uint16_t type;
	uint8_t before, names, after;
} layouts[] = {
	{ ns_t_a, 4, 0, 0 },	 { ns_t_aaaa, 16, 0, 0 }, { ns_t_cname, 0, 1, 0 },
	{ ns_t_soa, 0, 2, 20 },	 { ns_t_ns, 0, 1, 0 },	  { ns_t_ptr, 0, 1, 0 },
	{ ns_t_mx, 2, 1, 0 },	 { ns_t_srv, 6, 1, 0 },	  { ns_t_md, 0, 1, 0 },
	{ ns_t_mf, 0, 1, 0 },	 { ns_t_mb, 0, 1, 0 },	  { ns_t_mg, 0, 1, 0 },
	{ ns_t_minfo, 0, 2, 0 }, { ns_t_mr, 0, 1, 0 },
};

void answer_free(struct answer *answer)
{
	buf_free(&answer->records);
	*answer = (struct answer){ 0 };
}

/* Takes labels up to the root or a pointer, and returns them. */
static struct reader name_take(struct reader *r)
{
	struct reader start = *r;

	while (r->len && r->data[0] && r->data[0] < NS_CMPRSFLGS)
		reader_vec8(r);
	if (reader_u8(r))
		reader_u8(r);
	return reader_take(&start, start.len - r->len);
}

bool record_next(struct reader *records, struct record *out)
{
	struct reader start = *records;

	name_take(records);
	out->type = reader_u16(records);
	reader_take(records, NS_INT16SZ + NS_INT32SZ);
	out->data = reader_vec16(records);
	out->whole = reader_take(&start, start.len - records->len);
	return !reader_failed(*records);
}

static void add_bytes(struct buf *out, struct reader bytes)
{
	buf_add(out, bytes.data, bytes.len);
}

static void add_vec16(struct buf *out, struct reader bytes)
{
	buf_add_uint(out, bytes.len, 2);
	add_bytes(out, bytes);
}

/* Everything after the owner. The TTL is filled in for each reply. */
static void add_fields(struct answer *answer, uint16_t type, struct reader data)
{
	buf_add_uint(&answer->records, type, 2);
	buf_add_uint(&answer->records, ns_c_in, 2);
	buf_add_uint(&answer->records, 0, 4);
	add_vec16(&answer->records, data);
}

static int expand_name(const ns_msg *message, struct reader *data, struct buf *out)
{
	uint8_t name[NS_MAXCDNAME] = { 0 };
	struct reader expanded = reader_of(name, sizeof(name));
	int used = ns_name_unpack(ns_msg_base(*message), ns_msg_end(*message), data->data, name,
				  sizeof(name));

	if (used < 0 || reader_failed(reader_take(data, used)))
		return -EBADMSG;
	add_bytes(out, name_take(&expanded));
	return 0;
}

/* A hint is an address that nobody pinned, and ECH would hide the name that rules judge. */
static bool is_withheld(uint16_t key)
{
	return key == SVC_IPV4HINT || key == SVC_ECH || key == SVC_IPV6HINT;
}

/* A client discards a record that lacks a key which the record calls mandatory. */
static void clean_mandatory(struct reader keys, struct buf *out)
{
	AUTO_BUF struct buf kept = { 0 };

	while (keys.len) {
		uint16_t key = reader_u16(&keys);

		if (key && !is_withheld(key))
			buf_add_uint(&kept, key, 2);
	}
	if (kept.len) {
		buf_add_uint(out, SVC_MANDATORY, 2);
		add_vec16(out, buf_reader(&kept));
	}
}

static int clean_service(const ns_msg *message, struct reader data, struct buf *out)
{
	add_bytes(out, reader_take(&data, NS_INT16SZ));
	if (expand_name(message, &data, out))
		return -EBADMSG;
	while (data.len) {
		uint16_t key = reader_u16(&data);
		struct reader value = reader_vec16(&data);

		if (key == SVC_MANDATORY) {
			clean_mandatory(value, out);
		} else if (!is_withheld(key)) {
			buf_add_uint(out, key, 2);
			add_vec16(out, value);
		}
	}
	return reader_done(&data) ? 0 : -EBADMSG;
}

/* Appends the record's data in a form that stands alone. */
static int copy_data(const ns_msg *message, const ns_rr *rr, struct buf *out)
{
	struct reader data = reader_of(rr->rdata, rr->rdlength);

	if (rr->type == TYPE_SVCB || rr->type == TYPE_HTTPS)
		return clean_service(message, data, out);
	for (const struct layout *layout = layouts; layout < layouts + COUNT(layouts); layout++) {
		if (layout->type != rr->type)
			continue;
		add_bytes(out, reader_take(&data, layout->before));
		for (unsigned i = 0; i < layout->names; i++)
			if (expand_name(message, &data, out))
				return -EBADMSG;
		add_bytes(out, reader_take(&data, layout->after));
		return reader_done(&data) ? 0 : -EBADMSG;
	}
	add_bytes(out, data);
	return 0;
}

/* The owner is already written. Returns the length of the data or -EBADMSG. */
static int copy_record(struct builder *b, const ns_rr *rr)
{
	AUTO_BUF struct buf data = { 0 };

	if (copy_data(&b->message, rr, &data) || b->answer->records.len + data.len > NS_MAXMSG)
		return -EBADMSG;
	add_fields(b->answer, rr->type, buf_reader(&data));
	b->answer->ttl = MIN(b->answer->ttl, rr->ttl);
	return (int)data.len;
}

static int copy_answer(struct builder *b, const ns_rr *rr)
{
	buf_add_uint(&b->answer->records, b->name_pointer, 2);
	b->answer->n_answers++;
	return copy_record(b, rr);
}

/* Looks from record `*next` on. Returns 1, 0 if there is no more, or -EBADMSG. */
static int find(struct builder *b, ns_sect section, uint16_t type, int *next, ns_rr *rr)
{
	while (*next < ns_msg_count(b->message, section)) {
		if (ns_parserr(&b->message, section, (*next)++, rr))
			return -EBADMSG;
		if (rr->type == type && rr->rr_class == ns_c_in &&
		    (section != ns_s_an || strcasecmp(rr->name, b->name) == 0))
			return 1;
	}
	return 0;
}

static int copy_chain(struct builder *b)
{
	for (unsigned links = 0; links <= ANSWER_CHAIN_MAX; links++) {
		ns_rr rr;
		int next = 0;
		int found = find(b, ns_s_an, ns_t_cname, &next, &rr);

		if (found <= 0)
			return found;
		int len = copy_answer(b, &rr);
		if (len < 0 || ns_name_uncompress(ns_msg_base(b->message), ns_msg_end(b->message),
						  rr.rdata, b->name, sizeof(b->name)) < 0)
			return -EBADMSG;
		b->name_pointer = POINTER | (b->records_at + b->answer->records.len - len);
	}
	return -ELOOP;
}

static int copy_matches(struct builder *b, uint16_t type)
{
	ns_rr rr;
	int next = 0;
	int found;

	while ((found = find(b, ns_s_an, type, &next, &rr)) > 0)
		if (copy_answer(b, &rr) < 0)
			return -EBADMSG;
	return found;
}

/* The SOA says how long a "no" holds. Without one it is not remembered (RFC 2308). */
static int copy_soa(struct builder *b)
{
	uint8_t owner[NS_MAXCDNAME] = { 0 };
	struct reader labels = reader_of(owner, sizeof(owner));
	ns_rr rr;
	int next = 0;
	int found = find(b, ns_s_ns, ns_t_soa, &next, &rr);

	if (found <= 0) {
		b->answer->ttl = 0;
		return found;
	}
	if (ns_name_pton(rr.name, owner, sizeof(owner)) < 0)
		return -EBADMSG;
	add_bytes(&b->answer->records, name_take(&labels));
	if (copy_record(b, &rr) < 0)
		return -EBADMSG;
	struct reader minimum = reader_of(rr.rdata + rr.rdlength - NS_INT32SZ, NS_INT32SZ);
	uint32_t ttl = reader_u32(&minimum);
	b->answer->ttl = MIN(b->answer->ttl, ttl);
	return 0;
}

static int build(struct builder *b, uint16_t type)
{
	struct answer *answer = b->answer;
	int err = type == ns_t_cname ? 0 : copy_chain(b);
	uint16_t links = answer->n_answers;

	answer->rcode = ns_msg_getflag(b->message, ns_f_rcode);
	answer->truncated = ns_msg_getflag(b->message, ns_f_tc);
	if (!err && answer->rcode == ns_r_noerror)
		err = copy_matches(b, type);
	if (!err && answer->n_answers == links)
		err = copy_soa(b);
	return err;
}

int answer_parse(struct reader reply, const struct question *question, struct answer *out)
{
	struct builder b = {
		.answer = out,
		.records_at = NS_HFIXEDSZ + 1 + question->name.len + 1 + NS_QFIXEDSZ,
		.name_pointer = TO_QUESTION,
	};

	memcpy(b.name, question->name.text, question->name.len);
	out->ttl = ANSWER_TTL_MAX;
	int err = ns_initparse(reply.data, (int)reply.len, &b.message) ? -EBADMSG
								       : build(&b, question->type);
	if (err) {
		answer_free(out);
		out->rcode = ns_r_servfail;
	}
	return err;
}

void answer_add_address(struct answer *answer, uint16_t type, const struct addr *addr)
{
	bool ipv4 = addr_is_ipv4(addr);

	if (type != (ipv4 ? ns_t_a : ns_t_aaaa))
		return;
	buf_add_uint(&answer->records, TO_QUESTION, 2);
	add_fields(answer, type,
		   ipv4 ? reader_of(addr_ipv4(addr), NS_INADDRSZ) : reader_of(addr, sizeof(*addr)));
	answer->n_answers++;
}

void answer_addresses(const struct answer *answer, struct buf *out)
{
	struct reader records = buf_reader(&answer->records);

	for (struct record record; record_next(&records, &record);) {
		if (record.type == ns_t_a) {
			struct addr addr = addr_from_ipv4(record.data.data);

			buf_add(out, &addr, sizeof(addr));
		} else if (record.type == ns_t_aaaa) {
			add_bytes(out, record.data);
		}
	}
}
