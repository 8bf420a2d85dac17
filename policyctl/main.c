/* policyctl: the table of subcommands, and their usage. */
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "policyctl/load.h"
#include "policyctl/policyctl.h"

struct command {
	const char *name;
	int (*main)(int argc, char **argv);
	const char *arguments;
	const char *summary;
	const char *details; /* may be NULL */
};

static const char attach_help[] =
	"ATTACH is one of:\n"
	"  --stream PATH                  listen for QEMU's or libkrun's stream socket\n"
	"  --dgram PATH                   one frame per datagram (QEMU, libkrun, vfkit)\n"
	"  --fd N                         an inherited socket or tap\n"
	"  --netns PATH                   a configured interface in that namespace\n"
	"  --netns PATH --vmm-tap IFNAME  a tap there for a VMM to open\n";

static const struct command commands[] = {
	{ "run", run_main, "[POLICY] [--name NAME] [--audit FILE] [--hide PATH] -- COMMAND...",
	  "run a command behind a sandbox of its own", NULL },
	{ "add", add_main, "NAME [POLICY] ATTACH [--slot N] [--label K=V] [--audit FILE]",
	  "make a sandbox for a VM or a container", attach_help },
	{ "update", update_main, "NAME [POLICY]", "replace a sandbox's whole policy", NULL },
	{ "allow", first_rule_main, "NAME TARGET[:PROTO[:PORTS]]", "put an allow rule first",
	  NULL },
	{ "deny", first_rule_main, "NAME TARGET[:PROTO[:PORTS]]", "put a deny rule first", NULL },
	{ "secret", secret_main, "set (NAME | --all) VAR",
	  "give a secret the value on standard input", NULL },
	{ "own", own_main, "NAME PID", "remove the sandbox when that process exits", NULL },
	{ "restart", restart_main, "NAME", "move a sandbox to the installed programs", NULL },
	{ "remove", remove_main, "(NAME | --all)", "end a sandbox", NULL },
	{ "check", check_main, "[POLICY | --sandbox NAME] [PROBE] [--json] TARGET",
	  "say what would happen, and why; sends no packet", check_help },
	{ "list", list_main, "[--json]", "list your sandboxes", NULL },
	{ "show", show_main, "NAME [--policy] [--json]", "describe a sandbox, or print its policy",
	  NULL },
	{ "flows", flows_main, "NAME [--json]", "list the open flows", NULL },
	{ "pins", pins_main, "NAME [--json]", "list the names that the guest resolved", NULL },
	{ "log", log_main, "[-f] [--denied] [--json] [NAME]", "show the recent audit records",
	  NULL },
	{ "stats", stats_main, "[NAME] [--json] [--format prometheus]", "show the counters", NULL },
	{ "learn", learn_main, "(NAME | --audit FILE) [--json]",
	  "print the policy that learn mode has drawn", NULL },
	{ "env", env_main, "NAME [--format sh|msb|cloud-init] [--json]",
	  "print what the guest needs to know", NULL },
	{ "ca", ca_main, "(NAME [--bundle] [--json] | --create DIR)",
	  "print a sandbox's CA certificate, or make a CA", NULL },
	{ 0 },
};

static const struct command *current;

void usage_error(const char *format, ...)
{
	va_list arguments;
	char text[4096];

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	say("%s", text);
	exit(EXIT_USAGE);
}

void make_inert(char *text)
{
	for (; *text; text++)
		if (*text < ' ' || *text > '~')
			*text = '?';
}

/* Data that did not reach its reader is a failure. */
static _Noreturn void finish(int status)
{
	if (fflush(stdout) || ferror(stdout))
		die("cannot write to standard output: %m");
	exit(status);
}

static _Noreturn void help_with_command(void)
{
	printf("usage: policyctl %s %s\n  %s\n", current->name, current->arguments,
	       current->summary);
	if (current->details)
		printf("\n%s", current->details);
	if (strstr(current->arguments, "POLICY"))
		printf("\n%s", load_help);
	finish(0);
}

static _Noreturn void help(void)
{
	printf("usage: policyctl COMMAND [ARGUMENT...]\n\n");
	for (const struct command *command = commands; command->name; command++)
		printf("  %-8s %s\n", command->name, command->summary);
	printf("\nFor example:\n"
	       "  policyctl run --net-rule allow@api.example.com --secret KEY@api.example.com -- "
	       "COMMAND\n\n"
	       "See policyctl COMMAND --help, policyctl(8) and postern-policy(5).\n");
	finish(0);
}

static _Noreturn void misuse(const char *problem, const char *word)
{
	usage_error("%s%s\nusage: policyctl %s %s\nSee policyctl %s --help.", problem, word,
		    current->name, current->arguments, current->name);
}

int next_option(int argc, char **argv, const char *shorts, const struct option *options)
{
	bool in_order = *shorts == '+';
	AUTO(free) char *quiet = xasprintf("%s:%s", in_order ? "+" : "", shorts + in_order);
	int option = getopt_long(argc, argv, quiet, options, NULL);

	if (option == ':')
		misuse("a value must follow ", argv[optind - 1]);
	if (option != '?')
		return option;
	if (optopt == 'h' || (!optopt && strcmp(argv[optind - 1], "--help") == 0))
		help_with_command();
	if (optopt && strncmp(argv[optind - 1], "--", 2) != 0)
		misuse("unknown flag -", (char[]){ optopt, '\0' });
	misuse("unknown or misused flag ", argv[optind - 1]);
}

void expect_operands(int argc, int least, int most)
{
	if (argc - optind < least || argc - optind > most)
		misuse(argc - optind < least ? "too few arguments" : "too many arguments", "");
}

void expect_only_operands(int argc, char **argv, int count)
{
	next_option(argc, argv, "", (const struct option[]){ { 0 } });
	expect_operands(argc, count, count);
}

/* Keeps other descriptors off the numbers of closed streams, which still fail as closed ones do. */
static void reserve_standard_streams(void)
{
	int fd;

	do
		fd = open("/dev/null", O_PATH | O_CLOEXEC);
	while (fd >= 0 && fd <= STDERR_FILENO);
	fd_close(&fd);
}

int main(int argc, char **argv)
{
	reserve_standard_streams();
	if (argc < 2)
		usage_error("no command; see policyctl --help");
	if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") || !strcmp(argv[1], "help"))
		help();
	if (strcmp(argv[1], "--version") == 0) {
		printf("policyctl (Postern) %s\n", PACKAGE_VERSION);
		finish(0);
	}
	for (current = commands; current->name; current++)
		if (strcmp(argv[1], current->name) == 0)
			finish(current->main(argc - 1, argv + 1));
	usage_error("unknown command \"%s\"; see policyctl --help", argv[1]);
}
