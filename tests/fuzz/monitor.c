/*
 * The monitor, against its operator and policyd. Every call that would touch a file, a process or
 * a socket outside is replaced here. Beside the steps of stage.h:
 *
 *	C			the founder creates the sandbox
 *	o			another operator connects
 *	U SECRET PORT		the newest one updates the policy, with or without each
 *	S ROLE			policyd starts a daemon
 *	k ROLE			a daemon dies
 */
#include <errno.h>
#include <grp.h>
#include <resolv.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/jail/jail.h"
#include "common/link/link.h"
#include "common/process.h"
#include "common/rundir.h"
#include "posternd/monitor/control.h"
#include "posternd/monitor/ports.h"
#include "posternd/monitor/vaults.h"
#include "tests/fuzz/stage.h"

#define PORT 80

static struct monitor *monitor;
static bool dead[ROLE__SECRETD + 1]; /* a daemon's pid is its role */

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,misc-unused-parameters)
#define STUB(type, name, result, ...)                                                              \
	WRAPS(name);                                                                               \
	type __wrap_##name(__VA_ARGS__)                                                            \
	{                                                                                          \
		errno = EPERM;                                                                     \
		return result;                                                                     \
	}
#pragma GCC diagnostic ignored "-Wunused-parameter"
STUB(int, __res_ninit, -1, res_state state)
STUB(int, chdir, 0, const char *path)
STUB(int, connect, -1, int fd, __CONST_SOCKADDR_ARG address, socklen_t len)
STUB(int, link_open, -EPERM, const struct link_request *request, struct link_result *result)
STUB(int, pidfd_send_signal, -1, int pidfd, int signal, siginfo_t *info, unsigned flags)
STUB(int, process_open, dup(STDERR_FILENO), const char *own_dir, const char *name)
STUB(int, setgroups, 0, size_t count, const gid_t *groups)
STUB(pid_t, setsid, 0, void)
STUB(bool, unix_clear, false, const char *path)
STUB(int, unix_connect, -ENOENT, const char *path, int type)
STUB(int, unlink, -1, const char *path)

WRAPS(accept4);
WRAPS(fexecve);
WRAPS(getsockname);
WRAPS(jail_spawn);
WRAPS(kill);
WRAPS(waitpid);

int __wrap_accept4(int listener, __SOCKADDR_ARG address, socklen_t *len, int flags)
{
	return stage_take_call(listener) < 0 ? -1 : stage_socket(SOCK_STREAM);
}

int __wrap_getsockname(int fd, __SOCKADDR_ARG address, socklen_t *len)
{
	struct endpoint bound = { fuzz_addr(&(struct reader){ 0 }), PORT };

	*len = endpoint_to_sockaddr(&bound, (void *)address.__sockaddr__);
	return 0;
}

pid_t __wrap_jail_spawn(int executable, const char *name, bool host_network, const int *fds,
			int n_fds)
{
	Role role = ROLE__POLICYD;

	while (strcmp(name, role_name(role)) != 0)
		role++;
	EXPECT(host_network == (role == ROLE__POLICYD));
	dead[role] = false;
	return stage_mood == 7 ? -EPERM : (pid_t)role;
}

int __wrap_kill(pid_t pid, int signal)
{
	EXPECT(pid >= ROLE__POLICYD && pid <= ROLE__SECRETD);
	dead[pid] = true;
	return raise(SIGCHLD);
}

pid_t __wrap_waitpid(pid_t pid, int *status, int options)
{
	*status = SIGKILL;
	return dead[pid] ? pid : 0;
}

int __wrap_fexecve(int executable, char *const argv[], char *const environment[])
{
	stage_kill();
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name,misc-unused-parameters)

static void create(void)
{
	struct ipc *founder = stage_channel(ROLE__OPERATOR);
	AttachTo attach = ATTACH_TO__INIT;
	Sandbox sandbox = SANDBOX__INIT;
	Create message = CREATE__INIT;

	attach.framing = ATTACH__FRAMING__STREAM;
	attach.listening = true;
	sandbox.interface = sample_interface();
	message.sandbox = &sandbox;
	stage_send(founder, &attach.base, "s");
	stage_send(founder, &message.base, "pee");
}

static void update(struct reader rest)
{
	struct ipc *client = stage_channel(ROLE__OPERATOR);
	struct addr host = fuzz_addr(&(struct reader){ 0 });
	PublishedPort port = PUBLISHED_PORT__INIT;
	PutVault vault = PUT_VAULT__INIT;
	PutPort put = PUT_PORT__INIT;
	Update message = UPDATE__INIT;

	message.replaces = monitor->generation;
	message.secrets = vault.names = (char *[]){ "KEY" };
	message.n_secrets = vault.n_names = fuzz_pick(&rest, 2);
	if (vault.n_names)
		stage_send(client, &vault.base, "v");
	port.host_address = addr_to_wire(&host);
	port.host_port = port.guest_port = PORT;
	put.port = &port;
	message.ports = &put.port;
	message.n_ports = fuzz_pick(&rest, 2);
	if (message.n_ports)
		stage_send(client, &put.base, "s");
	stage_send(client, &message.base, "pe");
}

static void step(uint8_t letter, struct reader rest)
{
	StartDaemon start = START_DAEMON__INIT;

	if (letter == 'C') {
		create();
	} else if (letter == 'o') {
		control_admit(monitor, stage_socket(SOCK_STREAM), fuzz_pick(&rest, 2));
	} else if (letter == 'U') {
		update(rest);
	} else if (letter == 'S') {
		start.role = fuzz_pick(&rest, COUNT(dead));
		stage_send(stage_channel(ROLE__POLICYD), &start.base, "s");
	} else if (letter == 'k') {
		__wrap_kill(ROLE__POLICYD + fuzz_pick(&rest, COUNT(dead) - ROLE__POLICYD), SIGKILL);
	}
}

static void hear(struct ipc_message *message)
{
	Accepted accepted = ACCEPTED__INIT;
	Settled settled = SETTLED__INIT;

	if (!HEARD(message, configure__descriptor) || message->from != ROLE__POLICYD)
		return;
	accepted.generation = settled.generation = ((const Configure *)message->body)->generation;
	accepted.refused = stage_mood == 3;
	if (stage_mood < 5)
		ipc_send(message->channel, &accepted.base);
	if (stage_mood < 4)
		ipc_send(message->channel, &settled.base);
}

static void opened(Role peer, void *arg)
{
	Adopt adopt = ADOPT__INIT;

	if (peer != ROLE__POSTERND)
		return;
	monitor = arg;
	adopt.name = "fuzzed";
	stage_send(stage_channel(peer), &adopt.base, "sxee");
	ipc_drain(stage_channel(peer), 0);
}

static void died(void)
{
	*monitor->vaults = (struct vaults){ 0 };
	*monitor->ports = (struct ports){ 0 };
	*monitor = (struct monitor){ 0 };
}

const struct play play = {
	.end = stage_kill, .step = step, .hear = hear, .opened = opened, .died = died, .leaks = true
};
