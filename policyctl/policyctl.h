/* What policyctl's subcommands share. */
#pragma once

#include "common/util.h"

enum {
	EXIT_DENIED = 1, /* or failed; die() exits with it */
	EXIT_USAGE = 2,	 /* a bad command or policy */
};

/* Prints the message and exits with EXIT_USAGE. */
_Noreturn void usage_error(const char *format, ...) PRINTF(1, 2);

/* Each gets its own name as argv[0] and returns the exit status. */
int add_main(int argc, char **argv);
int ca_main(int argc, char **argv);
int check_main(int argc, char **argv);
int env_main(int argc, char **argv);
int run_main(int argc, char **argv);
