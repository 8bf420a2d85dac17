/* Finding and starting Postern's own programs. */
#pragma once

#define PROCESS_MAX_FDS 8

/*
 * Opens a program of libexec/postern. That folder is found from the caller's own executable, in
 * `own_dir` (BINDIR, SBINDIR or PKGLIBEXECDIR), so that a moved installation still works.
 * Returns a descriptor for process_become or a negative errno.
 */
int process_open(const char *own_dir, const char *name);

/*
 * For a new child: executes `executable` with `fds` as descriptors 0 and up (/dev/null for -1),
 * no other descriptor, no blocked signal and an empty environment. Exits 127 if it cannot.
 */
_Noreturn void process_become(int executable, char *const argv[], const int *fds, int n_fds);
