/* Where the control sockets are: DIR/posternd for the service, DIR/NAME.sock for each sandbox. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define RUNDIR_SYSTEM "/run/postern"
#define RUNDIR_SERVICE "posternd"
#define RUNDIR_SUFFIX ".sock"
#define SANDBOX_NAME_MAX 48
#define SANDBOX_SLOT_MAX 65535

/* Letters, digits, '.', '_' and '-', starting with a letter or a digit. */
bool sandbox_name_valid(const char *name);

/* posternd's folder: $POSTERN_RUN_DIR or RUNDIR_SYSTEM. */
const char *rundir_system(void);

/*
 * The folder for this user's standalone sandboxes: $POSTERN_RUN_DIR; $XDG_RUNTIME_DIR/postern;
 * RUNDIR_SYSTEM for root; else /tmp/postern-UID. The caller frees it.
 */
char *rundir_own(void);

/* Each returns a Unix socket of that type, with close-on-exec, or a negative errno. */
int unix_connect(const char *path, int type);
/* Listens if the type allows. Replaces a socket file that nobody is behind; else -EADDRINUSE. */
int unix_bind(const char *path, int type);
