/* What policyctl's subcommands share. */
#pragma once

#include <getopt.h>

#include "common/util.h"

enum {
	EXIT_DENIED = 1, /* or failed; die() exits with it */
	EXIT_USAGE = 2,	 /* a bad command or policy */
};

/* Prints the message and exits with EXIT_USAGE. */
_Noreturn void usage_error(const char *format, ...) PRINTF(1, 2);

/*
 * getopt_long, but a bad flag exits with the command's usage, and --help prints it.
 * A leading '+' in `shorts` stops at the first operand.
 */
int next_option(int argc, char **argv, const char *shorts, const struct option *options);
/* After the flags: exits with the command's usage unless there are so many operands. */
void expect_operands(int argc, int least, int most);
/* For a command with no flags. */
void expect_only_operands(int argc, char **argv, int count);

/* Replaces whatever a terminal could take for a command. */
void make_inert(char *text);

extern const char check_help[];

/* Each gets its own name as argv[0] and returns the exit status. */
int add_main(int argc, char **argv);
int ca_main(int argc, char **argv);
int check_main(int argc, char **argv);
int env_main(int argc, char **argv);
int first_rule_main(int argc, char **argv);
int flows_main(int argc, char **argv);
int learn_main(int argc, char **argv);
int list_main(int argc, char **argv);
int log_main(int argc, char **argv);
int own_main(int argc, char **argv);
int pins_main(int argc, char **argv);
int remove_main(int argc, char **argv);
int restart_main(int argc, char **argv);
int run_main(int argc, char **argv);
int secret_main(int argc, char **argv);
int show_main(int argc, char **argv);
int stats_main(int argc, char **argv);
int update_main(int argc, char **argv);
