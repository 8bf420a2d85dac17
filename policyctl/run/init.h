/*
 * Between policyctl run and run-init, the first process of the command's PID namespace, on a
 * sequenced-packet socket. policyctl sends single bytes: INIT_START, then the signals that it
 * receives. run-init answers with reports. The namespace ends when either side closes.
 */
#pragma once

#define INIT_PROGRAM "run-init"
#define INIT_CHANNEL_FD 3
#define INIT_START 0

/* The command has stopped or ended. */
struct init_report {
	int status;	    /* as from waitpid */
	unsigned continues; /* SIGCONTs received so far: a stop from before the latest is over */
};
