/* policyctl: the table of subcommands, and their usage. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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
	{ "env", env_main, "NAME [--format sh|msb|cloud-init] [--json]",
	  "print what the guest needs to know", NULL },
	{ "ca", ca_main, "(NAME [--bundle] [--json] | --create DIR)",
	  "print a sandbox's CA certificate, or make a CA", NULL },
	{ "check", check_main, "[POLICY | --sandbox NAME] [PROBE] [--json] TARGET",
	  "say what a policy does with a destination, and why; sends no packet", check_help },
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

int main(int argc, char **argv)
{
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
