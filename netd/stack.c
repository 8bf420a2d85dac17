/*
 * Distrusts libslirp with anything but plain segments. It sees the same IPv4 connection for every
 * flow, in headers written here: no fragment, option, urgent data or other protocol reaches it.
 * (An MSS option in a repeated SYN, for one, would make it empty both its buffers.)
 */
#include "netd/stack.h"

#include <libslirp.h>
#include <malloc.h>
#include <net/ethernet.h>
#include <netinet/tcp.h>
#include <stdlib.h>

#include "common/timer.h"
#include "netd/overrides.h"

/* In marks. Unless this is a power of two it rounds its buffers up. */
#define SLIRP_MSS 2048
#define SLIRP_MTU (SLIRP_MSS + IPV4_HEADER_SIZE + SEGMENT_HEADER_SIZE)
#define SLIRP_TICK_NS 500000000
#define HEADERS_SIZE (ETHER_HDR_LEN + IPV4_HEADER_SIZE + SEGMENT_HEADER_SIZE)
#define DATA_MAX (PACKET_MAX - IPV4_HEADER_SIZE - SEGMENT_HEADER_SIZE)
#define PORT 1
#define FAR_OUTSIDE_WINDOW (1U << 30)
/*
 * libslirp misses the end of its queue of early segments, and follows a wild pointer, if the next
 * number that it expects is 0. So its numbers start here, whatever the guest's are. Should they
 * ever come round, it gets only single bytes for the last stretch, and two in place of the very
 * last.
 */
#define FIRST_SEQ 2
#define LAST_STRETCH (256 * 1024)
#define TRIM_MS 500
#define HEAP_CHUNK_MAX (4 * 1024 * 1024)

struct stack {
	Slirp *slirp;
	const struct stack_handlers *handlers;
	void *owner;
	int64_t clock_ns;
	uint32_t shift;	     /* from libslirp's sequence numbers to marks */
	uint32_t spared;     /* from its numbers to the guest's: it grows by what it does not see */
	struct reader next;  /* what the one byte that it is reading stands for */
	int wanted, allowed; /* events */
};

static const uint8_t guest_address[] = { 192, 0, 2, 2 }, remote_address[] = { 192, 0, 2, 1 };

/* The heap is the process's, and so is the care of it. */
static struct {
	struct event *trim;
	size_t stacks, peak;
} heap;

static ssize_t on_packet(const void *frame, size_t len, void *arg)
{
	struct stack *stack = arg;
	struct reader bytes = reader_of(frame, len);
	struct segment segment;

	reader_take(&bytes, ETHER_HDR_LEN + IPV4_HEADER_SIZE);
	if (segment_parse(bytes, &segment))
		return len;
	if (segment.flags & TH_SYN) {
		stack->shift -= segment.seq + 1;
		return len;
	}
	segment.seq += stack->shift;
	segment.ack += stack->spared;
	stack->handlers->output(stack->owner, &segment);
	return len;
}

static int64_t on_clock(void *arg)
{
	const struct stack *stack = arg;

	return stack->clock_ns;
}

static void ignore_error(UNUSED const char *text, UNUSED void *arg)
{
}

static void ignore_fd(UNUSED int fd, UNUSED void *arg)
{
}

static void ignore(UNUSED void *arg)
{
}

static int on_wanted(UNUSED int fd, int events, void *arg)
{
	struct stack *stack = arg;

	stack->wanted = events;
	return 0;
}

/* An event that it did not ask for can trip an assertion, and an error would lose data. */
static int on_ready(UNUSED int index, void *arg)
{
	const struct stack *stack = arg;

	return stack->wanted & stack->allowed;
}

static ssize_t on_read(void *arg, void *data, size_t len)
{
	const struct stack *stack = arg;
	ssize_t marks = stack->handlers->read(stack->owner, len);

	memset(data, 0, MAX(marks, 0));
	return marks;
}

static void on_write(void *arg, const void *data, size_t len)
{
	struct stack *stack = arg;
	bool lasting = stack->next.len;
	struct reader bytes = lasting ? stack->next : reader_of(data, len);

	stack->spared += bytes.len - len;
	stack->next.len = 0;
	stack->handlers->write(stack->owner, bytes, lasting);
}

static Slirp *enter(struct stack *stack)
{
	static const struct stack_socket socket = { on_read, on_write };

	overrides_select(&socket, stack);
	return stack->slirp;
}

static void run(struct stack *stack, int allowed)
{
	stack->allowed = allowed;
	stack->wanted = 0;
	slirp_pollfds_fill(stack->slirp, &(uint32_t){ 0 }, on_wanted, stack);
	slirp_pollfds_poll(enter(stack), false, on_ready, stack);
}

bool stack_read(struct stack *stack)
{
	run(stack, SLIRP_POLL_IN);
	return stack->wanted & SLIRP_POLL_IN;
}

void stack_tick(struct stack *stack)
{
	stack->clock_ns += SLIRP_TICK_NS;
	run(stack, 0);
}

void stack_input(struct stack *stack, const struct segment *segment, bool next)
{
	static uint8_t frame[HEADERS_SIZE + DATA_MAX];
	uint32_t seq = segment->seq - stack->spared;
	size_t copied = MIN(segment->data.len, next ? 1 : DATA_MAX);
	size_t len = copied + (next && copied && seq == UINT32_MAX);
	struct packet packet = { .source = addr_from_ipv4(guest_address),
				 .destination = addr_from_ipv4(remote_address),
				 .protocol = IPPROTO_TCP };
	struct segment plain = { .source_port = PORT,
				 .destination_port = PORT,
				 .seq = seq,
				 .ack = segment->ack - stack->shift,
				 .flags = segment->flags,
				 .window = segment->window };
	uint8_t *header = segment_write_header(&plain, frame + HEADERS_SIZE);

	if (copied)
		memcpy(frame + HEADERS_SIZE, segment->data.data, copied);
	packet_seal(&packet, header, SEGMENT_HEADER_SIZE + len, reader_of(NULL, 0));
	packet_write_header(&packet, put_u16(frame + 2 * ETHER_ADDR_LEN, ETHERTYPE_IP));
	if (next)
		stack->next = segment->data;
	slirp_input(enter(stack), frame, HEADERS_SIZE + len);
	stack->next.len = 0;
}

bool stack_takes_disorder(const struct stack *stack, uint32_t guest_seq)
{
	return guest_seq - stack->spared < UINT32_MAX - LAST_STRETCH;
}

/* TCP answers a segment outside its window with an acknowledgement. */
void stack_ask_ack(struct stack *stack, uint32_t guest_seq)
{
	stack_input(stack,
		    &(struct segment){ .seq = guest_seq + FAR_OUTSIDE_WINDOW, .flags = TH_ACK },
		    false);
}

/* An unsolicited ARP reply, without which it would hold its packets back. */
static void introduce_guest(const struct stack *stack)
{
	uint8_t frame[ETHER_HDR_LEN + ARP_SIZE] = { [12] = 8,	    6, 0, 1, 8, 0,
						    ETHER_ADDR_LEN, 4, 0, 2, 2 };

	memcpy(frame + ETHER_HDR_LEN + 14, guest_address, sizeof(guest_address));
	slirp_input(stack->slirp, frame, sizeof(frame));
}

struct stack *stack_new(const struct stack_handlers *handlers, void *owner, uint32_t guest_seq,
			uint32_t mark, uint16_t window)
{
	static const SlirpCb callbacks = { .send_packet = on_packet,
					   .guest_error = ignore_error,
					   .clock_get_ns = on_clock,
					   .register_poll_fd = ignore_fd,
					   .unregister_poll_fd = ignore_fd,
					   .notify = ignore };
	static const SlirpConfig config = {
		.version = 4,
		.in_enabled = true,
		.if_mtu = SLIRP_MTU,
		.if_mru = SLIRP_MTU,
		.disable_dns = true,
		.disable_dhcp = true,
	};
	struct stack *stack = NEW(struct stack);

	*stack = (struct stack){
		.handlers = handlers, .owner = owner, .shift = mark, .spared = guest_seq - FIRST_SEQ
	};
	stack->slirp = must(slirp_new(&config, &callbacks, stack));
	heap.stacks++;
	heap.peak = MAX(heap.peak, heap.stacks);

	introduce_guest(stack);
	stack_input(stack,
		    &(struct segment){ .seq = guest_seq - 1, .flags = TH_SYN, .window = window },
		    false);
	run(stack, SLIRP_POLL_OUT);
	stack_input(stack,
		    &(struct segment){
			    .seq = guest_seq, .ack = mark, .flags = TH_ACK, .window = window },
		    false);
	return stack;
}

void stack_free(struct stack *stack)
{
	if (!stack)
		return;
	slirp_cleanup(stack->slirp);
	free(stack);
	if (--heap.stacks <= heap.peak / 2 && !evtimer_pending(heap.trim, NULL))
		timer_arm(heap.trim, TRIM_MS);
}

static void on_trim(UNUSED int fd, UNUSED short what, UNUSED void *arg)
{
	if (heap.stacks > heap.peak / 2)
		return;
	malloc_trim(0);
	heap.peak = heap.stacks;
}

size_t stacks_count(void)
{
	return heap.stacks;
}

void stacks_init(struct event_base *base)
{
	/* Otherwise each stack's buffers would be mapped, faulted in and unmapped again. */
	mallopt(M_MMAP_THRESHOLD, HEAP_CHUNK_MAX);
	mallopt(M_TRIM_THRESHOLD, INT32_MAX);
	heap.trim = must(evtimer_new(base, on_trim, NULL));
}
