/* Stands in for the command toward policyctl's caller: signals, job control and the exit status. */
#pragma once

/*
 * Starts the command through run-init's channel and returns its status, as from waitpid; -1 if
 * run-init ended without one, or if `leash` closed. Signals stay blocked afterwards.
 */
int relay_run(int channel, int leash);

/* Forgets the signals that were meant for the command, and can be interrupted again. */
void relay_release(void);

/* Dies of the signal in `status`, or returns its exit code. */
int relay_exit(int status);
