/*
 * No timer runs: a pin is removed when it is found expired, and each addition looks at two old
 * ones, as a clock hand would.
 */
#include "policyd/pins.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "common/table.h"

/* After a whole turn of the hand found nothing to evict, additions fail at once for so long. */
#define FULL_MS 1000

struct place {
	struct table_node node;
	struct addr addr;
	const struct hostname **names;
	size_t count, capacity;
	size_t holds;
	int64_t first_expiry; /* no later than that of any of its pins */
};

struct entry {
	struct pin pin; /* its address and name are the key */
	struct table_node node;
	TAILQ_ENTRY(entry) ring;
	struct place *place;
	size_t index;
};

struct pins {
	struct table entries, places;
	TAILQ_HEAD(, entry) ring;
	int64_t full_until;
};

_Static_assert(offsetof(struct pin, name) == sizeof(struct addr), "the key is contiguous");

static size_t key_length(const struct pin *pin)
{
	return offsetof(struct pin, name.text) + pin->name.len;
}

static struct entry *find(const struct pins *pins, const struct pin *key)
{
	return TABLE_FIND(&pins->entries, key, key_length(key), struct entry, node);
}

static struct entry *entry_at(const struct place *place, size_t index)
{
	return CONTAINER_OF(place->names[index], struct entry, pin.name);
}

static struct place *find_place(const struct pins *pins, const struct addr *addr)
{
	return TABLE_FIND(&pins->places, addr, sizeof(*addr), struct place, node);
}

static struct place *need_place(struct pins *pins, const struct addr *addr)
{
	struct place *place = find_place(pins, addr);

	if (!place) {
		place = NEW(struct place);
		place->addr = *addr;
		table_add(&pins->places, &place->node, &place->addr, sizeof(place->addr));
	}
	return place;
}

static void free_if_unused(struct pins *pins, struct place *place)
{
	if (place->count || place->holds)
		return;
	table_remove(&pins->places, &place->node);
	free(place->names);
	free(place);
}

/* Leaves the place, even if it is now unused. */
static void unlink_entry(struct pins *pins, struct entry *entry)
{
	struct place *place = entry->place;
	struct entry *last = entry_at(place, --place->count);

	last->index = entry->index;
	place->names[last->index] = &last->pin.name;
	table_remove(&pins->entries, &entry->node);
	TAILQ_REMOVE(&pins->ring, entry, ring);
	free(entry);
}

static void remove_entry(struct pins *pins, struct entry *entry)
{
	struct place *place = entry->place;

	unlink_entry(pins, entry);
	free_if_unused(pins, place);
}

static bool is_expired(const struct entry *entry, int64_t now)
{
	return entry->pin.expires <= now && !entry->place->holds;
}

/* Removes the oldest entry if it may go, and otherwise moves it to the back. */
static void advance_hand(struct pins *pins, int64_t now, bool evict)
{
	struct entry *entry = TAILQ_FIRST(&pins->ring);

	if (!entry)
		return;
	if (is_expired(entry, now) || (evict && !entry->pin.needed)) {
		remove_entry(pins, entry);
		return;
	}
	TAILQ_REMOVE(&pins->ring, entry, ring);
	TAILQ_INSERT_TAIL(&pins->ring, entry, ring);
}

static bool make_room(struct pins *pins, int64_t now)
{
	advance_hand(pins, now, false);
	advance_hand(pins, now, false);
	for (size_t step = 0; pins->entries.count >= PINS_MAX; step++) {
		if (step == PINS_MAX)
			pins->full_until = now + FULL_MS;
		if (now < pins->full_until)
			return false;
		advance_hand(pins, now, true);
	}
	return true;
}

int pins_add(struct pins *pins, const struct pin *pin, int64_t now)
{
	struct entry *entry = find(pins, pin);

	if (entry) {
		entry->pin.expires = MAX(entry->pin.expires, pin->expires);
		return 0;
	}
	if (!make_room(pins, now))
		return -ENOBUFS;

	struct place *place = need_place(pins, &pin->addr);
	if (place->count == place->capacity) {
		place->capacity = MAX(2 * place->capacity, 1);
		place->names = xreallocarray(place->names, place->capacity, sizeof(*place->names));
	}
	entry = NEW(struct entry);
	*entry = (struct entry){ .pin = *pin, .place = place, .index = place->count++ };
	place->names[entry->index] = &entry->pin.name;
	place->first_expiry = MIN(place->first_expiry, pin->expires);
	table_add(&pins->entries, &entry->node, &entry->pin, key_length(pin));
	TAILQ_INSERT_TAIL(&pins->ring, entry, ring);
	return 0;
}

static void remove_expired(struct pins *pins, struct place *place, int64_t now)
{
	if (place->holds || now < place->first_expiry)
		return;
	place->first_expiry = INT64_MAX;
	for (size_t i = place->count; i--;) {
		struct entry *entry = entry_at(place, i);

		if (is_expired(entry, now))
			unlink_entry(pins, entry);
		else
			place->first_expiry = MIN(place->first_expiry, entry->pin.expires);
	}
}

struct pin_names pins_of(struct pins *pins, const struct addr *addr, int64_t now)
{
	struct place *place = find_place(pins, addr);

	if (!place)
		return (struct pin_names){ 0 };
	remove_expired(pins, place, now);
	struct pin_names found = { place->count ? place->names : NULL, place->count };
	free_if_unused(pins, place);
	return found;
}

bool pins_have(const struct pins *pins, const struct addr *addr, const struct hostname *name,
	       int64_t now)
{
	const struct entry *entry = find(pins, &(struct pin){ .addr = *addr, .name = *name });

	return entry && !is_expired(entry, now);
}

void pins_hold(struct pins *pins, const struct addr *addr, int64_t now)
{
	struct place *place = need_place(pins, addr);

	remove_expired(pins, place, now);
	place->holds++;
}

void pins_release(struct pins *pins, const struct addr *addr)
{
	struct place *place = find_place(pins, addr);

	place->holds--;
	free_if_unused(pins, place);
}

void pins_filter(struct pins *pins, int64_t now, bool (*keep)(struct pin *pin, void *arg),
		 void *arg)
{
	for (struct entry *next, *entry = TAILQ_FIRST(&pins->ring); entry; entry = next) {
		next = TAILQ_NEXT(entry, ring);
		if (is_expired(entry, now) || !keep(&entry->pin, arg))
			remove_entry(pins, entry);
	}
	pins->full_until = 0;
}

size_t pins_count(const struct pins *pins)
{
	return pins->entries.count;
}

struct pins *pins_new(void)
{
	struct pins *pins = NEW(struct pins);

	TAILQ_INIT(&pins->ring);
	return pins;
}

void pins_free(struct pins *pins)
{
	while (!TAILQ_EMPTY(&pins->ring))
		remove_entry(pins, TAILQ_FIRST(&pins->ring));
	free(pins);
}
