/* Pins: which names this guest resolved to which addresses. Times are in milliseconds. */
#pragma once

#include "common/addr.h"
#include "common/hostname.h"
#include "common/util.h"

#define PINS_MAX 65536

struct pin {
	struct addr addr;
	struct hostname name;
	int64_t expires;
	bool needed; /* by a rule or a secret; the others may be evicted */
	bool fixed;  /* policyd gave the answer itself */
};

/* Valid until the pins change. The most recently added name is last. */
struct pin_names {
	const struct hostname *const *names;
	size_t count;
};

struct pins *pins_new(void);
void pins_free(struct pins *pins);

/* Adds a copy, or prolongs the pin that is there. Returns 0, or -ENOBUFS if none can go. */
int pins_add(struct pins *pins, const struct pin *pin, int64_t now);

struct pin_names pins_of(struct pins *pins, const struct addr *addr, int64_t now);
bool pins_have(const struct pins *pins, const struct addr *addr, const struct hostname *name,
	       int64_t now);

/* While an address is held, by an open flow, its pins do not expire. Holds are counted. */
void pins_hold(struct pins *pins, const struct addr *addr, int64_t now);
void pins_release(struct pins *pins, const struct addr *addr);

/* Visits every live pin. `keep` may change `needed`, and returns false to remove the pin. */
void pins_filter(struct pins *pins, int64_t now, bool (*keep)(struct pin *pin, void *arg),
		 void *arg);
size_t pins_count(const struct pins *pins);
