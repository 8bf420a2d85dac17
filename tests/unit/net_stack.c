#include <netinet/tcp.h>

#include "netd/stack.h"
#include "tests/unit/unit.h"

#define BULK 60000

static uint32_t written, acknowledged;

static ssize_t on_read(UNUSED void *owner, UNUSED size_t most)
{
	return -1;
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

/* Like a guest whose link swaps every two segments, and which repeats those that are refused. */
static void feed_two(struct stack *stack, size_t len)
{
	uint32_t seq = written;

	if (stack_takes_disorder(stack, seq)) {
		feed(stack, seq + len, len, false);
		feed(stack, seq, len, false);
	} else {
		feed(stack, seq, len, true);
		feed(stack, seq + len, len, true);
	}
	stack_ask_ack(stack, written);
	if (written != (uint32_t)(seq + 2 * len) || acknowledged != written)
		ck_abort_msg("at %u: wrote to %u, acknowledged %u", seq, written, acknowledged);
}

/* Only data out of order moves libslirp's own numbers by its whole length. */
START_TEST(libslirps_numbers_come_round_without_harm)
{
	static const struct stack_handlers handlers = { on_read, on_write, on_output };
	struct event_base *base = must(event_base_new());

	stacks_init(base);
	struct stack *stack = stack_new(&handlers, NULL, written, 0, UINT16_MAX);
	while (stack_takes_disorder(stack, written))
		feed_two(stack, BULK / 2);
	ck_assert_uint_gt(written, UINT32_MAX - (1 << 20));
	while (!stack_takes_disorder(stack, written))
		feed_two(stack, 3);
	for (int i = 0; i < 10; i++)
		feed_two(stack, 3);
	stack_free(stack);
}
END_TEST

void unit_add_tests(TCase *tests)
{
	tcase_add_test(tests, libslirps_numbers_come_round_without_harm);
}
