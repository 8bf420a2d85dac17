#include "posternd/monitor/vaults.h"

#include <stdlib.h>

#include "common/tally.h"

/* The current value and the one before it. */
#define VALUES_KEPT 2

struct vault vault_make(int *fd, char *const *names, size_t n_names)
{
	struct vault vault = { fd_move(fd), xcalloc(n_names, sizeof(*names)), n_names };

	for (size_t i = 0; i < n_names; i++)
		vault.names[i] = xstrdup(names[i]);
	return vault;
}

void vault_clear(struct vault *vault)
{
	fd_close(&vault->fd);
	while (vault->n_names)
		free(vault->names[--vault->n_names]);
	free(MOVE(vault->names));
}

static uint64_t count_name(struct tally *seen, const char *name, uint64_t amount)
{
	return tally_add(seen, reader_of_text(name), amount)->count;
}

static void count_names(struct tally *seen, char *const *names, size_t n_names)
{
	for (size_t i = 0; i < n_names; i++)
		count_name(seen, names[i], 1);
}

/* Walks from the newest, dropping superseded names, those not `wanted`, and emptied vaults. */
static void prune(struct vaults *vaults, struct tally *wanted)
{
	AUTO_TALLY struct tally seen = { .max = SIZE_MAX };

	for (size_t v = vaults->count; v--;) {
		struct vault *vault = &vaults->list[v];

		for (size_t i = vault->n_names; i--;) {
			if (count_name(&seen, vault->names[i], 1) <= VALUES_KEPT &&
			    (!wanted || count_name(wanted, vault->names[i], 0)))
				continue;
			free(vault->names[i]);
			vault->names[i] = vault->names[--vault->n_names];
		}
		if (!vault->n_names) {
			vault_clear(vault);
			memmove(vault, vault + 1, (--vaults->count - v) * sizeof(*vault));
		}
	}
}

void vaults_add(struct vaults *vaults, struct vault *vault)
{
	vaults->list = xreallocarray(vaults->list, vaults->count + 1, sizeof(*vault));
	vaults->list[vaults->count++] = *vault;
	*vault = (struct vault){ .fd = -1 };
	prune(vaults, NULL);
}

void vaults_retain(struct vaults *vaults, char *const *names, size_t n_names)
{
	AUTO_TALLY struct tally wanted = { .max = SIZE_MAX };

	count_names(&wanted, names, n_names);
	prune(vaults, &wanted);
}

char **vaults_names(const struct vaults *vaults, size_t *count)
{
	AUTO_TALLY struct tally seen = { .max = SIZE_MAX };
	char **names = NULL;

	*count = 0;
	for (size_t v = 0; v < vaults->count; v++) {
		const struct vault *vault = &vaults->list[v];

		names = xreallocarray(names, *count + vault->n_names, sizeof(*names));
		for (size_t i = 0; i < vault->n_names; i++)
			if (count_name(&seen, vault->names[i], 1) == 1)
				names[(*count)++] = vault->names[i];
	}
	return names;
}

const char *vaults_missing(const struct vaults *vaults, const struct vault *extra,
			   char *const *names, size_t n_names)
{
	AUTO_TALLY struct tally valued = { .max = SIZE_MAX };

	for (size_t v = 0; v < vaults->count; v++)
		count_names(&valued, vaults->list[v].names, vaults->list[v].n_names);
	if (extra)
		count_names(&valued, extra->names, extra->n_names);
	for (size_t i = 0; i < n_names; i++)
		if (!count_name(&valued, names[i], 0))
			return names[i];
	return NULL;
}

void vaults_send(const struct vaults *vaults, struct ipc *secretd)
{
	AddVault add = ADD_VAULT__INIT;

	for (size_t v = 0; v < vaults->count; v++)
		ipc_send_fds(secretd, &add.base, &vaults->list[v].fd, 1);
}
