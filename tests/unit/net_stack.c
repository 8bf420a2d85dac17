#include <netinet/tcp.h>

#include "netd/stack.h"
#include "tests/unit/unit.h"

#define BULK 60000
/* libslirp's, for the guest's first byte. */
#define FIRST_NUMBER 2U

static uint32_t written, acknowledged;

static ssize_t on_read(UNUSED void *owner, UNUSED size_t most)
{
	return 0;
}

static void on_write(UNUSED void *owner, struct reader bytes, UNUSED bool lasting)
{
	written += bytes.len;
}

static void on_output(UNUSED void *owner, const struct segment *segment)
{
	acknowledged = segment->ack;
}

static void feed(struct stack *stack, uint32_t seq, size_t len, bool next)
{
	static const uint8_t data[BULK];
	struct segment segment = {
		.seq = seq, .flags = TH_ACK, .window = UINT16_MAX, .data = reader_of(data, len)
	};

	stack_input(stack, &segment, next);
}

/* Like a guest whose link swaps two segments whenever that is allowed. */
static void advance(struct stack *stack, size_t len)
{
	uint32_t seq = written;
	size_t half = stack_takes_disorder(stack, seq) ? len / 2 : 0;

	if (half)
		feed(stack, seq + half, len - half, false);
	feed(stack, seq, half ?: len, !half);
	stack_ask_ack(stack, written);
	if (written != (uint32_t)(seq + len) || acknowledged != written)
		ck_abort_msg("at %u: wrote to %u, acknowledged %u", seq, written, acknowledged);
}

/* Only data out of order moves libslirp's own numbers by its whole length. This aims them at 0. */
START_TEST(libslirps_numbers_come_round_without_harm)
{
	static const struct stack_handlers handlers = { on_read, on_write, on_output };
	struct event_base *base = must(event_base_new());

	stacks_init(base);
	struct stack *stack = stack_new(&handlers, NULL, written, 0, UINT16_MAX);
	/* Once the origin has ended, data in order goes through the queue of early segments too. */
	if (_i)
		ck_assert(stack_read(stack));
	for (uint32_t left;
	     (left = -FIRST_NUMBER - written) && stack_takes_disorder(stack, written);)
		advance(stack, MIN(left, BULK));
	ck_assert_uint_gt(written, UINT32_MAX - (1 << 20));
	while (!stack_takes_disorder(stack, written))
		advance(stack, 6);
	for (int i = 0; i < 10; i++)
		advance(stack, 6);
	stack_free(stack);
}
END_TEST

void unit_add_tests(TCase *tests)
{
	tcase_add_loop_test(tests, libslirps_numbers_come_round_without_harm, 0, 2);
}
