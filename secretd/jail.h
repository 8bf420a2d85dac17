#pragma once

#include "common/jail/jail.h"

extern const struct jail_rule secretd_jail[];
