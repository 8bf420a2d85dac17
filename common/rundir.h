/* Where the control sockets are: DIR/posternd for the service, DIR/NAME.sock for each sandbox. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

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

/* The control socket of that sandbox. The caller frees it. */
char *rundir_socket(const char *dir, const char *name);
/* Calls `visit` with each sandbox that has a socket there, in the order of their names. */
void rundir_each(const char *dir, void (*visit)(const char *dir, const char *name, void *arg),
		 void *arg);

/* Each returns a Unix socket of that type, with close-on-exec, or a negative errno. */
int unix_connect(const char *path, int type);
/* Listens if the type allows. Replaces a socket file that nobody is behind; else -EADDRINUSE. */
int unix_bind(const char *path, int type);
/* Also tells the peer's user. */
int unix_accept(int listener, uid_t *uid);
/* Returns 0 or a negative errno. */
int unix_peer(int fd, uid_t *uid);
/* Removes a socket file that nobody is behind, and returns whether it did. */
bool unix_clear(const char *path);
