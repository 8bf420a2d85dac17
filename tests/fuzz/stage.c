/* The linker's --wrap, in local.mk, sends the daemon's calls to the __wrap_ functions here. */
#include "tests/fuzz/stage.h"

#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "common/arena.h"
#include "common/daemon.h"
#include "common/sealed.h"
#include "common/timer.h"
#include "tests/fuzz/schema.h"

#define CHANNELS_MAX 16
#define ROUTES_MAX 40
#define SOCKETS_MAX 12
#define STEPS_MAX 64
#define BURST_SIZE (150 * 1024)
#define SERIALS_RECALLED 6

struct channel {
	struct ipc *near, *far; /* the daemon's end, which it may have freed; and ours */
	Role role;
	const struct ipc_route *routes;
	struct ipc_route lenient[ROUTES_MAX];
	bool vital;    /* the daemon would exit without it */
	bool scripted; /* the daemon never blocks on it */
};

unsigned stage_mood;

static struct {
	struct event_base *daemon, *base;
	struct channel channels[CHANNELS_MAX];
	struct channel *newest[CHANNELS_MAX]; /* the open ones, newest first */
	size_t n_channels;
	struct event *sockets[SOCKETS_MAX]; /* newest first */
	struct buf serials;		    /* uint64_t: seen or made during this script */
	uint64_t last_serial;
	int64_t clock_ms;
	uint8_t last_read[BURST_SIZE];
	size_t last_read_len;
	int first_fd; /* those below were open before the daemon started */
	bool playing, busy, deaf;
	jmp_buf exited;
} stage;

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*,readability-inconsistent-declaration-*)
WRAPS(event_base_dispatch);
WRAPS(ipc_new);
WRAPS(ipc_wait);
WRAPS(jail_enter);
int daemon_main(int argc, char **argv);
void __wrap_say(const char *format, ...);
_Noreturn void __real_exit(int status), __wrap_exit(int status);
int __lsan_is_turned_off(void);

/* In place of the C library's, so that libevent follows it too. */
int clock_gettime(clockid_t clock, struct timespec *now)
{
	if (!stage.playing || (clock != CLOCK_MONOTONIC && clock != CLOCK_MONOTONIC_COARSE &&
			       clock != CLOCK_BOOTTIME))
		return (int)syscall(SYS_clock_gettime, clock, now);
	*now = (struct timespec){ 1 + stage.clock_ms / 1000, stage.clock_ms % 1000 * 1000000 };
	return 0;
}

void __wrap_jail_enter(UNUSED const struct jail_rule *rules)
{
}

void __wrap_say(UNUSED const char *format, ...)
{
}

int __wrap_event_base_dispatch(struct event_base *base)
{
	stage.daemon = base;
	return 0;
}

void stage_kill(void)
{
	longjmp(stage.exited, 1);
}

void __wrap_exit(int status)
{
	if (!stage.playing)
		__real_exit(status);
	EXPECT(play.died && status == 0);
	stage_kill();
}

int __lsan_is_turned_off(void)
{
	return play.leaks;
}

int __wrap_ipc_wait(struct ipc *ipc, int timeout_ms)
{
	ipc_drain(ipc, 0);
	event_base_loop(stage.base, EVLOOP_NONBLOCK);
	return __real_ipc_wait(ipc, timeout_ms < 0 ? -1 : 0);
}

static struct channel *channel_new(int fd, Role role);
static int forgive(struct ipc_message *message);

struct ipc *__wrap_ipc_new(struct event_base *base, int fd, Role peer,
			   const struct ipc_route *routes, ipc_close_fn *on_close, void *arg)
{
	struct channel *channel = channel_new(fd, peer);

	channel->routes = routes;
	channel->scripted = base;
	channel->vital = !base || fd == DAEMON_MONITOR_FD || fd == DAEMON_POLICYD_FD;
	for (size_t i = 0; channel->vital && routes[i].type; i++)
		channel->lenient[i] = (struct ipc_route){ routes[i].type, routes[i].from, forgive };
	channel->near = __real_ipc_new(
		base, fd, peer, channel->vital && base ? channel->lenient : routes, on_close, arg);
	if (play.opened)
		play.opened(peer, arg);
	return channel->near;
}

static int hear(struct ipc_message *message);
static void on_channel_closed(void *arg, const char *why);

static struct ipc *far_end_new(int fd, struct channel *channel)
{
	return __real_ipc_new(stage.base, fd, channel->role, schema_routes(hear), on_channel_closed,
			      channel);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl*,readability-inconsistent-declaration-*)

/* A refusal would end the daemon, and the next script needs it. */
static int forgive(struct ipc_message *message)
{
	const struct channel *channel = stage.channels;

	while (channel->near != message->channel || !channel->far)
		channel++;
	const struct ipc_route *route = channel->routes;
	while (!HEARD(message, *route->type))
		route++;
	route->handle(message);
	return 0;
}

static void channel_close(struct channel *channel)
{
	size_t kept = 0;

	for (size_t i = 0; i < stage.n_channels; i++)
		if (stage.newest[i] != channel)
			stage.newest[kept++] = stage.newest[i];
	stage.n_channels = kept;
	ipc_free(MOVE(channel->far));
	stage.busy = true;
}

static void on_channel_closed(void *arg, const char *why)
{
	/* Anything else is a frame that the daemon should not have written. */
	EXPECT(strcmp(why, IPC_CLOSED) == 0 || strstr(why, "cannot write"));
	channel_close(arg);
}

/* Puts a socket of ours in the place of `fd`. */
static struct channel *channel_new(int fd, Role role)
{
	struct channel *channel = stage.channels;
	int ends[2];

	for (size_t i = stage.n_channels; stage.n_channels == CHANNELS_MAX;)
		if (!stage.newest[--i]->vital)
			channel_close(stage.newest[i]);
	while (channel->far)
		channel++;
	EXPECT(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
	EXPECT(dup2(ends[0], fd) == fd);
	close(ends[0]);
	*channel = (struct channel){ .role = role };
	channel->far = far_end_new(ends[1], channel);
	for (size_t i = stage.n_channels++; i; i--)
		stage.newest[i] = stage.newest[i - 1];
	return stage.newest[0] = channel;
}

struct ipc *stage_channel(Role role)
{
	const struct channel *found = NULL;

	for (size_t i = stage.n_channels; i--;) {
		const struct channel *each = stage.newest[i];

		/* dnsd's second channel to policyd, for dials, has a table of its own. */
		if (each->role == role && (!found || each->routes == found->routes))
			found = each;
	}
	return found ? found->far : NULL;
}

static void note_serial(uint64_t serial)
{
	buf_add(&stage.serials, &serial, sizeof(serial));
}

uint64_t stage_serial(void)
{
	note_serial(++stage.last_serial);
	return stage.last_serial;
}

/* Mostly a recent one, so that the message concerns something that exists. */
static uint64_t pick_serial(struct reader *input)
{
	size_t count = stage.serials.len / sizeof(uint64_t);
	unsigned age = fuzz_pick(input, SERIALS_RECALLED + 2);

	if (age < MIN(count, SERIALS_RECALLED))
		return ((const uint64_t *)stage.serials.data)[count - 1 - age];
	if (age > SERIALS_RECALLED)
		note_serial(fuzz_pick(input, 2) ? UINT64_MAX : 0);
	return age > SERIALS_RECALLED ? ((const uint64_t *)stage.serials.data)[count]
				      : stage_serial();
}

static int hear(struct ipc_message *message)
{
	const ProtobufCMessageDescriptor *type =
		((const ProtobufCMessage *)message->body)->descriptor;

	for (unsigned i = 0; i < MIN(type->n_fields, 2); i++) {
		const void *at = (const char *)message->body + type->fields[i].offset;

		if (type->fields[i].type == PROTOBUF_C_TYPE_UINT64 && *(const uint64_t *)at)
			note_serial(*(const uint64_t *)at);
	}
	stage.busy = true;
	if (play.hear)
		play.hear(message);
	return 0;
}

static void on_socket_readable(int fd, UNUSED short what, void *event)
{
	ssize_t got = read(fd, stage.last_read, sizeof(stage.last_read));

	if (got <= 0)
		event_del(event);
	stage.last_read_len = MAX(got, 0);
	stage.busy = true;
}

int stage_take_call(int listener)
{
	static uint8_t space[BURST_SIZE];
	ssize_t got = recv(listener, space, sizeof(space), MSG_DONTWAIT);

	errno = got < 0 ? errno : EINVAL;
	return got > 0 ? space[0] : -1;
}

struct reader stage_last_read(void)
{
	return reader_of(stage.last_read, stage.last_read_len);
}

static void socket_close(struct event **socket)
{
	int fd = *socket ? event_get_fd(*socket) : -1;

	event_drop(socket);
	fd_close(&fd);
}

int stage_socket(int type)
{
	int ends[2];

	EXPECT(socketpair(AF_UNIX, type | SOCK_NONBLOCK, 0, ends) == 0);
	socket_close(&stage.sockets[SOCKETS_MAX - 1]);
	for (size_t i = SOCKETS_MAX - 1; i; i--)
		stage.sockets[i] = stage.sockets[i - 1];
	stage.sockets[0] = must(event_new(stage.base, ends[1], EV_READ | EV_PERSIST,
					  on_socket_readable, event_self_cbarg()));
	if (!stage.deaf)
		event_add(stage.sockets[0], NULL);
	return ends[0];
}

static int descriptor_new(char kind)
{
	AUTO_BUF struct buf vault = { 0 };

	if (kind == 's' || kind == 'd')
		return stage_socket(kind == 's' ? SOCK_STREAM : SOCK_DGRAM);
	if (kind == 'x')
		return socket(AF_UNIX, SOCK_DGRAM, 0);
	if (kind == 'v')
		sample_vault(reader_of_text(SAMPLE_VALUE), &vault);
	return sealed_create("sample", kind == 'p' ? sample_policy(stage_mood % SAMPLE_POLICIES)
						   : buf_reader(&vault));
}

void stage_send(struct ipc *channel, const ProtobufCMessage *body, const char *kinds)
{
	int fds[IPC_MAX_FDS] = { 0 };
	size_t count = 0;

	for (; kinds[count]; count++)
		fds[count] = descriptor_new(kinds[count]);
	ipc_send_fds(channel, body, fds, count);
	while (count--)
		close(fds[count]);
}

void stage_configure(const char *ca_cert)
{
	Configure configure = CONFIGURE__INIT;
	Sandbox sandbox = SANDBOX__INIT;

	sandbox.name = "fuzzed";
	sandbox.interface = sample_interface();
	sandbox.ca_cert = (ProtobufCBinaryData){ strlen(ca_cert), (uint8_t *)ca_cert };
	configure.generation = stage_serial();
	configure.sandbox = &sandbox;
	stage_send(stage_channel(ROLE__MONITOR), &configure.base, "pee");
	stage_settle();
}

void stage_link(Role peer)
{
	Link link = LINK__INIT;

	link.peer = peer;
	stage_send(stage_channel(ROLE__POLICYD), &link.base, "s");
}

uint64_t stage_guest_stream(struct reader *input, const char *kinds)
{
	GuestStream stream = GUEST_STREAM__INIT;
	struct addr addr = fuzz_addr(input);

	stream.id = stage_serial();
	stream.address = addr_to_wire(&addr);
	stream.port = fuzz_number(input);
	stage_send(stage_channel(ROLE__POLICYD), &stream.base, kinds);
	return stream.id;
}

void stage_grant(struct ipc *channel, uint64_t ticket, Protocol protocol)
{
	static const int errors[] = { [4] = EACCES, ECONNREFUSED, EHOSTUNREACH, ENOBUFS };
	const char *stream = stage_mood == 2 ? "ss" : "s"; /* both ends of a pair */
	Grant grant = GRANT__INIT;

	grant.ticket = ticket;
	grant.error = errors[stage_mood % COUNT(errors)];
	grant.id = grant.error ? 0 : stage_serial();
	grant.pinned = stage_mood != 3;
	stage_send(channel, &grant.base,
		   grant.error		       ? ""
		   : protocol == PROTOCOL__TCP ? stream
					       : "d");
}

struct event_base *stage_base(void)
{
	return stage.base;
}

void stage_stir(void)
{
	stage.busy = true;
}

void stage_settle(void)
{
	event_base_loop(stage.base, EVLOOP_NONBLOCK);
	do {
		stage.busy = false;
		event_base_loop(stage.daemon, EVLOOP_NONBLOCK);
		EXPECT(!event_base_got_break(stage.daemon));
		event_base_loop(stage.base, EVLOOP_NONBLOCK);
	} while (stage.busy);
}

static void pass_time(int64_t ms)
{
	stage.clock_ms += ms;
	stage_settle();
}

static void send_scripted(const struct channel *channel, struct reader rest)
{
	static const char *const wrong_kinds[] = { "", "s", "eee", "dvp" };
	const ProtobufCMessageDescriptor *types[ROUTES_MAX];
	AUTO_ARENA struct arena arena = { 0 };
	unsigned count = 0;

	for (const struct ipc_route *route = channel->routes; route->type; route++)
		if (route->from & 1U << channel->role)
			types[count++] = route->type;
	if (!count)
		return;
	const ProtobufCMessageDescriptor *type = types[fuzz_pick(&rest, count)];
	/* Only policyd and the monitor are trusted with the kind of a descriptor. */
	unsigned wrong = fuzz_pick(&rest, 8) - 1;
	const char *kinds = wrong < (channel->vital ? 1 : COUNT(wrong_kinds)) ? wrong_kinds[wrong]
									      : schema_kinds(type);
	const ProtobufCMessage *body = fuzz_message(&arena, type, &rest, pick_serial);

	if (*kinds)
		stage_send(channel->far, body, kinds);
	else
		ipc_send_payload(channel->far, body, rest);
}

static void channel_step(uint8_t letter, struct reader rest)
{
	if (!stage.n_channels)
		return;
	struct channel *channel = stage.newest[fuzz_pick(&rest, stage.n_channels)];

	if (letter == 'm' && channel->scripted)
		send_scripted(channel, rest);
	else if (letter == 'x' && !channel->vital)
		send(ipc_fd(channel->far), rest.data, rest.len, MSG_NOSIGNAL);
	else if (letter == 'h' && !channel->vital)
		channel_close(channel);
}

static void socket_step(uint8_t letter, struct event **socket, struct reader bytes)
{
	AUTO_BUF struct buf burst = { 0 };

	if (!*socket)
		return;
	if (letter == 'b' && bytes.len) {
		for (buf_add(&burst, bytes.data, bytes.len); 2 * burst.len <= BURST_SIZE;
		     burst.len *= 2) {
			uint8_t *space = buf_reserve(&burst, burst.len);

			memcpy(space, burst.data, burst.len);
		}
		bytes = buf_reader(&burst);
	}
	if (letter == 'c')
		socket_close(socket);
	else if (letter == 's')
		shutdown(event_get_fd(*socket), SHUT_WR);
	else
		send(event_get_fd(*socket), bytes.data, bytes.len, MSG_NOSIGNAL);
}

void stage_write(struct reader bytes)
{
	socket_step('w', &stage.sockets[0], bytes);
	stage_settle();
}

static void set_deaf(bool deaf)
{
	stage.deaf = deaf;
	for (size_t i = 0; i < SOCKETS_MAX; i++)
		if (stage.sockets[i])
			deaf ? event_del(stage.sockets[i]) : event_add(stage.sockets[i], NULL);
}

static void step(struct reader rest)
{
	static const int64_t times_ms[] = { 1, 60, 600, 3000, 11000, 70000, 4000000 };
	uint8_t letter = reader_u8(&rest);

	if (letter == 'm' || letter == 'x' || letter == 'h') {
		channel_step(letter, rest);
	} else if (letter == 'w' || letter == 'b' || letter == 's' || letter == 'c') {
		struct event **socket = &FUZZ_PICK(&rest, stage.sockets);

		socket_step(letter, socket, rest);
	} else if (letter == 'd') {
		set_deaf(!stage.deaf);
	} else if (letter == 't') {
		stage.clock_ms += FUZZ_PICK(&rest, times_ms);
	} else if (letter == 'a') {
		stage_mood = fuzz_pick(&rest, 8);
	} else if (play.step) {
		play.step(letter, rest);
	}
	stage_settle();
}

/* The daemon's first two channels have fixed numbers, which nothing else may get. */
__attribute__((constructor)) static void reserve_descriptors(void)
{
	int null = open("/dev/null", O_RDONLY);

	EXPECT(dup2(null, DAEMON_MONITOR_FD) >= 0 && dup2(null, DAEMON_POLICYD_FD) >= 0);
	if (null > DAEMON_POLICYD_FD)
		close(null);
}

static void start(void)
{
	stage.first_fd = dup(DAEMON_POLICYD_FD);
	stage.base = must(event_base_new());
	daemon_main(1, (char *[]){ "fuzzed", NULL });
	if (play.start)
		play.start();
	stage_settle();
}

static void close_all(bool vital_too)
{
	for (size_t i = 0; i < CHANNELS_MAX; i++)
		if (stage.channels[i].far && (vital_too || !stage.channels[i].vital))
			channel_close(&stage.channels[i]);
	for (size_t i = 0; i < SOCKETS_MAX; i++)
		socket_close(&stage.sockets[i]);
}

/* Every peer leaves and every timer runs out, so whatever the daemon still holds is a leak. */
static void clear(void)
{
	Revoke revoke = REVOKE__INIT;

	if (play.end)
		play.end();
	stage_mood = 4;
	for (size_t i = 0; !play.died && i < stage.serials.len / sizeof(revoke.id); i++) {
		revoke.id = ((const uint64_t *)stage.serials.data)[i];
		ipc_send(stage_channel(ROLE__POLICYD), &revoke.base);
	}
	stage_settle();
	close_all(false);
	stage_settle();
	pass_time(4000000);
}

static void bury(void)
{
	close_all(true);
	event_base_free(MOVE(stage.base));
	event_base_free(MOVE(stage.daemon));
	closefrom(stage.first_fd);
	reserve_descriptors();
	play.died();
}

static void perform(struct reader script)
{
	stage_mood = 0;
	stage.deaf = false;
	stage.last_read_len = 0;
	if (!stage.daemon)
		start();
	if (play.begin)
		play.begin();
	stage_settle();
	for (int i = 0; i < STEPS_MAX && script.len; i++)
		step(fuzz_part(&script));
	clear();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	stage.playing = true;
	if (setjmp(stage.exited))
		bury();
	else
		perform(reader_of(data, size));
	buf_free(&stage.serials);
	stage.playing = false;
	return 0;
}
