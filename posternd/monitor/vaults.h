/*
 * The sealed vaults that hold a sandbox's secrets, oldest first. The monitor knows their names
 * only. A vault is kept while it has some name's value, or the one before that.
 */
#pragma once

#include "posternd/monitor/monitor.h"

#define VAULTS_MAX 1024

struct vault {
	int fd;
	char **names;
	size_t n_names;
};

struct vaults {
	struct vault *list;
	size_t count;
};

/* Takes `*fd`, and copies the names. */
struct vault vault_make(int *fd, char *const *names, size_t n_names);
void vault_clear(struct vault *vault);

/* Takes what `vault` holds. */
void vaults_add(struct vaults *vaults, struct vault *vault);
/* Forgets every name but these. */
void vaults_retain(struct vaults *vaults, char *const *names, size_t n_names);

/* The names that have a value, each once; they are borrowed, and the caller frees the list. */
char **vaults_names(const struct vaults *vaults, size_t *count);
/* The first of `names` that has a value neither in `vaults` nor in `extra`, or NULL. */
const char *vaults_missing(const struct vaults *vaults, const struct vault *extra,
			   char *const *names, size_t n_names);

void vaults_send(const struct vaults *vaults, struct ipc *secretd);
