#include "common/policy/path.h"

#include <ctype.h>

#include "common/sort.h"

static uint8_t hex_value(uint8_t digit)
{
	return isdigit(digit) ? digit - '0' : tolower(digit) - 'a' + 10;
}

static uint8_t take_decoded(struct reader *path, bool *encoded)
{
	uint8_t c = reader_u8(path);

	*encoded = c == '%' && path->len >= 2 && isxdigit(path->data[0]) && isxdigit(path->data[1]);
	if (!*encoded)
		return c;
	c = hex_value(reader_u8(path)) << 4;
	return c | hex_value(reader_u8(path));
}

struct reader path_decode(struct reader path, uint8_t *out)
{
	size_t len = 0;
	bool encoded;

	while (path.len)
		out[len++] = take_decoded(&path, &encoded);
	return reader_of(out, len);
}

/*
 * Decodes one segment into `out`, and says whether another follows. A slash that is part of the
 * segment stays encoded.
 */
static bool take_segment(struct reader *path, unsigned quirks, uint8_t *out, size_t *len)
{
	bool encoded, in_parameters = false;

	while (path->len && path->data[0] != '#') {
		uint8_t c = take_decoded(path, &encoded);

		if (c == '/' && encoded && (quirks & PATH_KEEPS_ENCODED_SLASH)) {
			for (const char *kept = "%2F"; *kept && !in_parameters; kept++)
				out[(*len)++] = *kept;
			continue;
		}
		if (c == '/' || (c == '\\' && (quirks & PATH_SPLITS_AT_BACKSLASH)))
			return true;
		in_parameters |= c == ';' && !(quirks & PATH_KEEPS_PARAMETERS);
		if (!in_parameters)
			out[(*len)++] = c;
	}
	return false;
}

struct reader path_normalise(struct reader path, unsigned quirks, uint8_t *out)
{
	size_t len = 0;

	out[len++] = reader_u8(&path);
	for (bool more = true; more;) {
		size_t start = len;

		more = take_segment(&path, quirks, out, &len);
		struct reader segment = reader_of(out + start, len - start);
		if (reader_equals(segment, "..")) {
			len = MAX(start - 1, 1);
			while (out[len - 1] != '/')
				len--;
		} else if (reader_equals(segment, ".")) {
			len = start;
		} else if (more && (segment.len || (quirks & PATH_KEEPS_EMPTY_SEGMENTS))) {
			out[len++] = '/';
		}
	}
	return reader_of(out, len);
}

unsigned path_quirks(struct reader path, uint8_t *scratch)
{
	struct reader decoded = path_decode(path, scratch);
	unsigned quirks = memchr(decoded.data, '\\', decoded.len) ? PATH_SPLITS_AT_BACKSLASH : 0;

	/* These change how many segments there are, and so where ".." leads. */
	if (memmem(decoded.data, decoded.len, "..", 2))
		quirks |= PATH_KEEPS_ENCODED_SLASH | PATH_KEEPS_PARAMETERS |
			  PATH_KEEPS_EMPTY_SEGMENTS;
	return quirks;
}

void paths_add(struct paths *paths, struct path_entry entry)
{
	if (paths->count == paths->capacity) {
		paths->capacity = 2 * paths->capacity + 1;
		paths->items = xreallocarray(paths->items, paths->capacity, sizeof(*paths->items));
	}
	paths->items[paths->count++] = entry;
}

static int compare_paths(struct reader a, struct reader b)
{
	int order = memcmp(a.data, b.data, MIN(a.len, b.len));

	return order ? order : (a.len > b.len) - (a.len < b.len);
}

static int compare_entries(const void *a, const void *b)
{
	return compare_paths(((const struct path_entry *)a)->path,
			     ((const struct path_entry *)b)->path);
}

static const struct path_entry *nearest_prefix(const struct path_entry *entry, struct reader path)
{
	while (entry && (entry->path.len > path.len ||
			 memcmp(entry->path.data, path.data, entry->path.len) != 0))
		entry = entry->parent;
	return entry;
}

void paths_sort(struct paths *paths)
{
	sort(paths->items, paths->count, sizeof(*paths->items), compare_entries);
	for (size_t i = 1; i < paths->count; i++)
		paths->items[i].parent = nearest_prefix(&paths->items[i - 1], paths->items[i].path);
}

/* Every prefix of a path sorts before it, and is a prefix of whatever sorts between them. */
const struct path_entry *paths_find(const struct paths *paths, struct reader path)
{
	uint32_t low = 0;

	for (uint32_t high = paths->count; low < high;) {
		uint32_t middle = (low + high) / 2;

		if (compare_paths(paths->items[middle].path, path) <= 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low ? nearest_prefix(&paths->items[low - 1], path) : NULL;
}
