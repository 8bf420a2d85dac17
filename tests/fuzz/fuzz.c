/* Turns a fuzzer's bytes into values, in such a way that most bytes give a meaningful one. */
#include "tests/fuzz/fuzz.h"

#include <stdio.h>

#include "common/arena.h"
#include "common/document/document.h"

#define REPEATS_MAX 4

void fuzz_fail(const char *file, int line, const char *property)
{
	fprintf(stderr, "%s:%d: does not hold: %s\n", file, line, property);
	abort();
}

struct reader fuzz_until(struct reader *input, const char *mark)
{
	const uint8_t *at = input->len ? memmem(input->data, input->len, mark, strlen(mark)) : NULL;
	struct reader part = reader_take(input, at ? (size_t)(at - input->data) : input->len);

	reader_take(input, at ? strlen(mark) : 0);
	return part;
}

unsigned fuzz_pick(struct reader *input, unsigned bound)
{
	return input->len ? (uint8_t)(reader_u8(input) - '0') % bound : 0;
}

struct addr fuzz_addr(struct reader *input)
{
	static const char *const known[] = {
		"198.51.100.7", "172.16.0.1", "172.16.0.2", "2001:db8::7",     "fd42:6d73:62::1",
		"10.0.0.1",	"127.0.0.1",  "ff02::1",    "255.255.255.255", "fd42:6d73:62::2",
		"8.8.8.8",	"::",	      NULL,
	};
	const char *text = FUZZ_PICK(input, known);
	struct addr addr;

	if (text)
		EXPECT(addr_parse(text, &addr) == 0);
	else
		reader_copy(input, &addr, sizeof(addr));
	return addr;
}

uint32_t fuzz_number(struct reader *input)
{
	static const uint32_t known[] = { 0,   1,    80,  443,	 53,	853,	   28,
					  200, 1500, 128, 65535, 65536, UINT32_MAX };
	unsigned which = fuzz_pick(input, COUNT(known) + 1);

	return which < COUNT(known) ? known[which] : reader_u32(input);
}

static struct reader take_text(struct reader *input)
{
	static const char *const known[] = {
		"",  SAMPLE_HOST, "www.example.com", "example.com", "a.example.net", "KEY", "GET",
		"/", NULL,
	};
	const char *text = FUZZ_PICK(input, known);

	return text ? reader_of_text(text) : reader_vec8(input);
}

static ProtobufCBinaryData take_bytes(struct arena *arena, struct reader *input)
{
	bool is_text = fuzz_pick(input, 3) == 1;
	struct addr addr = is_text ? (struct addr){ 0 } : fuzz_addr(input);
	struct reader bytes = is_text ? take_text(input) : reader_of(&addr, sizeof(addr));

	return (ProtobufCBinaryData){ bytes.len, (uint8_t *)arena_copy(arena, bytes) };
}

struct source {
	struct arena *arena;
	struct reader *input;
	uint64_t (*serial)(struct reader *input);
};

/* Now and then a value that the schema does not name. */
static int32_t take_enum(const ProtobufCEnumDescriptor *type, struct reader *input)
{
	unsigned which = fuzz_pick(input, 64);

	return which < 60 ? type->values[which % type->n_values].value
			  : (int32_t)fuzz_number(input);
}

/* Writes one value of the field's type at `at`, and returns its size. */
// NOLINTNEXTLINE(misc-no-recursion): no message contains itself
static size_t take_value(const struct source *from, const ProtobufCFieldDescriptor *field, void *at)
{
	switch (field->type) {
	case PROTOBUF_C_TYPE_MESSAGE:
		*(void **)at =
			fuzz_message(from->arena, field->descriptor, from->input, from->serial);
		return sizeof(void *);
	case PROTOBUF_C_TYPE_STRING:
		*(char **)at = arena_copy(from->arena, take_text(from->input));
		return sizeof(char *);
	case PROTOBUF_C_TYPE_BYTES:
		*(ProtobufCBinaryData *)at = take_bytes(from->arena, from->input);
		return sizeof(ProtobufCBinaryData);
	case PROTOBUF_C_TYPE_UINT64:
		*(uint64_t *)at =
			from->serial ? from->serial(from->input) : fuzz_number(from->input);
		return sizeof(uint64_t);
	case PROTOBUF_C_TYPE_INT64:
	case PROTOBUF_C_TYPE_SINT64:
		*(int64_t *)at = (int32_t)fuzz_number(from->input);
		return sizeof(int64_t);
	case PROTOBUF_C_TYPE_ENUM:
		*(int32_t *)at = take_enum(field->descriptor, from->input);
		return sizeof(int32_t);
	default:
		*(uint32_t *)at = field->type == PROTOBUF_C_TYPE_BOOL ? fuzz_pick(from->input, 2)
								      : fuzz_number(from->input);
		return sizeof(uint32_t);
	}
}

// NOLINTNEXTLINE(misc-no-recursion): no message contains itself
ProtobufCMessage *fuzz_message(struct arena *arena, const ProtobufCMessageDescriptor *type,
			       struct reader *input, uint64_t (*serial)(struct reader *input))
{
	const struct source from = { arena, input, serial };
	char *message = arena_alloc(arena, type->sizeof_message);

	protobuf_c_message_init(type, message);
	for (unsigned i = 0; i < type->n_fields; i++) {
		const ProtobufCFieldDescriptor *field = &type->fields[i];

		if (field->label == PROTOBUF_C_LABEL_REPEATED) {
			size_t count = fuzz_pick(input, REPEATS_MAX);
			char *at = arena_alloc(arena, REPEATS_MAX * sizeof(ProtobufCBinaryData));

			*(size_t *)(message + field->quantifier_offset) = count;
			*(void **)(message + field->offset) = at;
			while (count--)
				at += take_value(&from, field, at);
		} else if (field->type != PROTOBUF_C_TYPE_MESSAGE || fuzz_pick(input, 4) != 1) {
			take_value(&from, field, message + field->offset);
		}
	}
	return (ProtobufCMessage *)message;
}

void fuzz_pack(const ProtobufCMessage *message, struct buf *out)
{
	uint8_t *space = buf_reserve(out, protobuf_c_message_get_packed_size(message) + 1);

	out->len += protobuf_c_message_pack(message, space);
}

#define SECRET_JSON(action)                                                                        \
	"'secrets': [{'env_var': 'KEY', 'placeholder': '" SAMPLE_PLACEHOLDER "',"                  \
	" 'allowed_hosts': ['" SAMPLE_HOST "'], 'require_tls_identity': false,"                    \
	" 'injection': {'query_params': true, 'body': true}, 'on_violation': '" action "'}]"

// clang-format off
static const char *const documents[SAMPLE_POLICIES] = {
	"{'net_rules': ['allow@*.example.com', 'allow@198.51.100.0/24', 'allow@[2001:db8::/32]',"
	" 'allow@host', 'allow@8.8.8.8'], 'dns': {'allow_private': ['*.example.com']},"
	" 'ports': [{'host_port': 80, 'guest_port': 80},"
	" {'host_port': 53, 'guest_port': 53, 'protocol': 'udp'}], " SECRET_JSON(
		"block-and-log") "}",

	"{'allow_internet_access': false, 'max_connections': 2, 'rules': ["
	" {'match': {'host': '" SAMPLE_HOST "', 'path': '/v1/*'}, 'action': {'allow': true,"
	" 'audit': 'full', 'inject': [{'header': 'X-Key', 'secret': {'ref': 'KEY'}}]}},"
	" {'match': {'host': '*.example.com', 'method': ['GET']},"
	" 'action': {'allow': true, 'audit': 'full'}}], " SECRET_JSON("block-and-terminate") "}",

	"{'mode': 'learn', 'net_rules': ['deny@example.com'], 'tls': {'bypass': ['*.example.net']}}",
};
// clang-format on

struct reader sample_policy(unsigned which)
{
	static struct buf packed[SAMPLE_POLICIES];

	if (!packed[which].len) {
		AUTO_DOCUMENT struct document doc = { 0 };
		AUTO(free) char *json = xstrdup(documents[which]);

		for (char *quote = json; (quote = strchr(quote, '\''));)
			*quote = '"';
		document_parse_layer(&doc, LAYER_FILE, "sample", reader_of_text(json));
		const Policy *policy = document_build(&doc, NULL);
		if (!policy)
			die("%s", doc.error);
		fuzz_pack(&policy->base, &packed[which]);
	}
	return buf_reader(&packed[which]);
}

Interface *sample_interface(void)
{
	static struct document empty;
	static Interface *interface;

	return interface = interface ?: document_interface(&empty, 0, true, true);
}

void sample_vault(struct reader value, struct buf *out)
{
	Vault__Entry entry = VAULT__ENTRY__INIT, *entries = &entry;
	Vault vault = VAULT__INIT;

	entry.name = "KEY";
	entry.value = (ProtobufCBinaryData){ value.len, (uint8_t *)value.data };
	vault.entries = &entries;
	vault.n_entries = 1;
	fuzz_pack(&vault.base, out);
}
