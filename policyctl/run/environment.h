/* The command's environment and arguments, which hold no secret's value. */
#pragma once

#include "policyctl/load.h"

/*
 * Rewrites this process's environment, and replaces elements of `argv`, ahead of an execve that
 * disposes of the old ones. Exits if an argument holds a value that has no placeholder.
 */
void environment_prepare(const struct loaded *loaded, char **argv);
