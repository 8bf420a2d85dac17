/* What every fuzz target shares. A target is a function that libFuzzer, or replay.c, calls. */
#pragma once

#include <stdlib.h>

#include "common/policy/policy.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* For a function that local.mk sends elsewhere. */
#define WRAPS(name) __typeof__(name) __real_##name, __wrap_##name

/* Aborts unless a property holds. */
#define EXPECT(property) ((property) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #property))
_Noreturn void fuzz_fail(const char *file, int line, const char *property);

/* Takes the input up to the next `mark` or its end, and drops the mark. */
struct reader fuzz_until(struct reader *input, const char *mark);
#define fuzz_part(input) fuzz_until(input, "~~")
#define fuzz_word(input) fuzz_until(input, " ")
/* A number below `bound` from one byte, so that the digit '0' is zero. So is the input's end. */
unsigned fuzz_pick(struct reader *input, unsigned bound);
#define FUZZ_PICK(input, array) ((array)[fuzz_pick(input, COUNT(array))])

/* Mostly one that the sample policies speak of. */
struct addr fuzz_addr(struct reader *input);
uint32_t fuzz_number(struct reader *input);

/*
 * A message with every field taken from the input. The 64-bit fields, which are ids, tickets and
 * the like, come from `serial`, if that is not NULL.
 */
struct arena;
ProtobufCMessage *fuzz_message(struct arena *arena, const ProtobufCMessageDescriptor *type,
			       struct reader *input, uint64_t (*serial)(struct reader *input));
void fuzz_pack(const ProtobufCMessage *message, struct buf *out);

#define SAMPLE_POLICIES 3
#define SAMPLE_WITHOUT_SECRET 2	      /* and without published ports */
#define SAMPLE_HOST "api.example.com" /* where the secret may go */
#define SAMPLE_PLACEHOLDER "QQQ"
#define SAMPLE_VALUE "s3cr3t/value"

/* A packed Policy, and the guest's link. Both last for ever. */
struct reader sample_policy(unsigned which);
Interface *sample_interface(void);
/* Appends a packed Vault with this value for the sample policies' secret. */
void sample_vault(struct reader value, struct buf *out);

static inline bool fuzz_holds(struct reader text, struct reader part)
{
	return text.len && memmem(text.data, text.len, part.data, part.len);
}

static inline bool fuzz_same(const struct buf *a, const struct buf *b)
{
	return a->len == b->len && (!a->len || memcmp(a->data, b->data, a->len) == 0);
}
