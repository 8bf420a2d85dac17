#include "posternd/monitor/resume.h"

#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

#include "common/process.h"
#include "common/sealed.h"
#include "posternd/monitor/ports.h"
#include "posternd/monitor/vaults.h"

#define RESUME_MAX (64 << 20)

static int inherited(int fd, bool inherit)
{
	if (fd >= 0 && fcntl(fd, F_SETFD, inherit ? 0 : FD_CLOEXEC))
		die("descriptor %d: %m", fd);
	return fd;
}

static void save_vaults(const struct vaults *vaults, Resume *resume, struct arena *arena)
{
	resume->vaults = arena_alloc(arena, vaults->count * sizeof(*resume->vaults));
	for (size_t i = 0; i < vaults->count; i++) {
		Resume__Vault *vault = arena_alloc(arena, sizeof(*vault));

		resume__vault__init(vault);
		vault->fd = inherited(vaults->list[i].fd, true);
		vault->names = vaults->list[i].names;
		vault->n_names = vaults->list[i].n_names;
		resume->vaults[resume->n_vaults++] = vault;
	}
}

void resume_execute(const struct monitor *monitor)
{
	AUTO_ARENA struct arena arena = { 0 };
	Resume resume = RESUME__INIT;
	int32_t fds[KEPT_COUNT];

	for (size_t i = 0; i < KEPT_COUNT; i++)
		fds[i] = inherited(monitor->fds[i], true);
	for (size_t i = 0; i < monitor->ports->count; i++)
		inherited(monitor->ports->fds[i], true);
	resume.adopt = (Adopt *)monitor->adopt;
	resume.sandbox = monitor->sandbox;
	resume.attach = (AttachTo *)monitor->attach;
	resume.generation = monitor->generation;
	resume.created = monitor->created;
	resume.terminated = monitor->terminated;
	resume.fds = fds;
	resume.n_fds = KEPT_COUNT;
	resume.ports = monitor->ports->list;
	resume.port_fds = monitor->ports->fds;
	resume.n_ports = resume.n_port_fds = monitor->ports->count;
	save_vaults(monitor->vaults, &resume, &arena);

	char *argv[] = { "postern-monitor",
			 xasprintf("%d", inherited(sealed_pack(&resume.base), true)), NULL };
	fexecve(process_open(PKGLIBEXECDIR, role_name(ROLE__MONITOR)), argv, (char *[]){ NULL });
	die("cannot execute the installed monitor: %m");
}

static const Resume *read_resume(struct arena *arena, const char *argument)
{
	const Resume *resume = NULL;
	struct reader packed;
	uint64_t number;

	if (number_parse(argument, INT_MAX, &number) == 0 &&
	    sealed_map(number, RESUME_MAX, &packed) == 0) {
		resume = arena_unpack(arena, &resume__descriptor, packed, SIZE_MAX);
		sealed_unmap(&packed);
		close(number);
	}
	if (!resume || !resume->adopt || !resume->sandbox || !resume->attach ||
	    resume->n_ports != resume->n_port_fds)
		die("only posternd and policyctl start this program; see policyctl(8)");
	return resume;
}

void resume_load(struct monitor *monitor, const char *fd)
{
	const Resume *resume = read_resume(&monitor->memory, fd);

	monitor->phase = PHASE_RUNNING;
	monitor->adopt = resume->adopt;
	monitor->sandbox = resume->sandbox;
	monitor->attach = resume->attach;
	monitor->generation = resume->generation;
	monitor->created = resume->created;
	monitor->terminated = resume->terminated;
	for (size_t i = 0; i < MIN(resume->n_fds, KEPT_COUNT); i++)
		monitor->fds[i] = inherited(resume->fds[i], false);
	for (size_t i = 0; i < resume->n_ports; i++)
		if (ports_add(monitor->ports, resume->ports[i],
			      &(int){ inherited(resume->port_fds[i], false) }))
			die("lost a published port");
	for (size_t i = 0; i < resume->n_vaults; i++) {
		const Resume__Vault *saved = resume->vaults[i];
		struct vault vault = vault_make(&(int){ inherited(saved->fd, false) }, saved->names,
						saved->n_names);

		vaults_add(monitor->vaults, &vault);
	}
}
