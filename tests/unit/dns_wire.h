/* Writes DNS messages for the tests of dnsd, apart from the code under test. */
#pragma once

#include <resolv.h>

#include "dnsd/answer.h"
#include "tests/unit/unit.h"

/* A string literal that may hold NULs. */
#define BYTES(literal) reader_of(literal, sizeof(literal) - 1)
#define WIRE_ID 0x1234

static inline void wire_name(struct buf *out, const char *name)
{
	int len = dn_comp(name, buf_reserve(out, NS_MAXCDNAME), NS_MAXCDNAME, NULL, NULL);

	ck_assert_int_gt(len, 0);
	out->len += len;
}

static inline void wire_start(struct buf *out, uint16_t flags, const char *name, uint16_t type)
{
	const uint16_t header[] = { WIRE_ID, flags, 1, 0, 0, 0 };

	for (size_t i = 0; i < COUNT(header); i++)
		buf_add_uint(out, header[i], 2);
	wire_name(out, name);
	buf_add_uint(out, type, 2);
	buf_add_uint(out, ns_c_in, 2);
}

/* Sections are written in order. */
static inline void wire_record(struct buf *out, ns_sect section, const char *owner, uint16_t type,
			       uint32_t ttl, struct reader data)
{
	uint8_t *count = out->data + 4 + 2 * section;
	unsigned more = (count[0] << 8 | count[1]) + 1;

	NS_PUT16(more, count);
	wire_name(out, owner);
	buf_add_uint(out, type, 2);
	buf_add_uint(out, ns_c_in, 2);
	buf_add_uint(out, ttl, 4);
	buf_add_uint(out, data.len, 2);
	buf_add(out, data.data, data.len);
}

static inline void wire_cname(struct buf *out, const char *owner, const char *target, uint32_t ttl)
{
	AUTO_BUF struct buf data = { 0 };

	wire_name(&data, target);
	wire_record(out, ns_s_an, owner, ns_t_cname, ttl, buf_reader(&data));
}

static inline struct query wire_query(const char *name, uint16_t type)
{
	AUTO_BUF struct buf message = { 0 };
	struct query query;

	wire_start(&message, FLAG_RECURSION_DESIRED, name, type);
	ck_assert_int_eq(query_parse(buf_reader(&message), &query), 0);
	return query;
}

/* Changes a few bytes, and sometimes the length. */
static inline void wire_damage(struct buf *message, uint64_t *seed)
{
	for (uint32_t n = 1 + unit_random(seed, 3); n; n--)
		message->data[unit_random(seed, message->len)] = unit_random(seed, 256);
	if (!unit_random(seed, 8))
		message->len = unit_random(seed, message->len);
}
