/* policyctl: the table of subcommands. */
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "policyctl/policyctl.h"

struct command {
	const char *name;
	int (*main)(int argc, char **argv);
	const char *arguments;
	const char *summary;
};

static const struct command commands[] = {
	{ 0 },
};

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

int main(int argc, char **argv)
{
	if (argc < 2)
		usage_error("no command; see policyctl --help");
	for (const struct command *command = commands; command->name; command++)
		if (strcmp(argv[1], command->name) == 0)
			return command->main(argc - 1, argv + 1);
	usage_error("unknown command \"%s\"; see policyctl --help", argv[1]);
}
