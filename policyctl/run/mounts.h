/*
 * The mounts that a view is made of. A failure prints its cause and exits, but a path that does
 * not exist, or that the caller cannot reach, is left alone.
 */
#pragma once

#include "common/reader.h"

/* Puts an empty /run in place, with VIEW_FOLDER in it. The other calls come between these two. */
void mounts_begin(void);
void mounts_finish(void);

/* Makes a file that everyone may read. */
void mounts_write(const char *path, struct reader content);

/* Shows `source`, read-only, in place of the file or symbolic link `target`. False if none. */
bool mounts_replace(const char *target, const char *source);

/* The path shows an empty file or folder. */
void mounts_hide(const char *path);
void mounts_read_only(const char *path);

/* No folder or symbolic link on the way to `path` can be renamed or removed. */
void mounts_pin(const char *path);
