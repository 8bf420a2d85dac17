#include "policyctl/run/mounts.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "policyctl/run/view.h"

#define EMPTY_FILE VIEW_FOLDER "/.empty"
#define EMPTY_FOLDER VIEW_FOLDER "/.nothing"
#define PIN_STACK VIEW_FOLDER "/.pins"
#define SYMLINK_DEPTH_MAX 40

/* What some systems keep in /run that is no way out: removable drives, and NixOS's programs. */
static const char *const kept_in_run[] = { "/run/media", "/run/current-system",
					   "/run/opengl-driver" };

static int copy_tree(const char *path, unsigned flags)
{
	return open_tree(AT_FDCWD, path,
			 OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE | flags);
}

static void attach(int tree, const char *target)
{
	if (tree < 0 || move_mount(tree, "", AT_FDCWD, target, MOVE_MOUNT_F_EMPTY_PATH))
		die("cannot mount on %s: %m", target);
}

static void set_read_only(int at, const char *path, unsigned flags)
{
	struct mount_attr read_only = { .attr_set = MOUNT_ATTR_RDONLY };

	if (mount_setattr(at, path, flags, &read_only, sizeof(read_only)))
		die("cannot make a mount read-only: %m");
}

static void show_read_only(const char *source, const char *target)
{
	AUTO_FD int tree = copy_tree(source, 0);

	if (tree >= 0)
		set_read_only(tree, "", AT_EMPTY_PATH | AT_RECURSIVE);
	attach(tree, target);
}

static void make_folder(const char *path)
{
	if (mkdir(path, 0755))
		die("%s: %m", path);
}

static void mount_tmpfs(const char *path)
{
	if (mount("postern", path, "tmpfs", MS_NOSUID | MS_NODEV, "mode=755"))
		die("cannot mount on %s: %m; if AppArmor restricts user namespaces here, "
		    "load Postern's profile",
		    path);
}

void mounts_begin(void)
{
	int kept[COUNT(kept_in_run)];

	for (size_t i = 0; i < COUNT(kept); i++)
		kept[i] = copy_tree(kept_in_run[i], 0);
	mount_tmpfs("/run");
	for (size_t i = 0; i < COUNT(kept); i++) {
		if (kept[i] < 0)
			continue;
		make_folder(kept_in_run[i]);
		attach(kept[i], kept_in_run[i]);
		fd_close(&kept[i]);
	}
	make_folder(VIEW_FOLDER);
	mount_tmpfs(VIEW_FOLDER);
	make_folder(EMPTY_FOLDER);
	make_folder(PIN_STACK);
	mounts_write(EMPTY_FILE, reader_of_text(""));
}

void mounts_finish(void)
{
	show_read_only(EMPTY_FOLDER, PIN_STACK);
	set_read_only(AT_FDCWD, VIEW_FOLDER, 0);
}

void mounts_write(const char *path, struct reader content)
{
	AUTO_FD int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);

	if (fd < 0 || write(fd, content.data, content.len) != (ssize_t)content.len)
		die("%s: %m", path);
}

bool mounts_replace(const char *target, const char *source)
{
	struct stat file;

	if (lstat(target, &file))
		return false;
	show_read_only(source, target);
	return true;
}

/* A pipe or a deleted file behind /dev/fd has no real path, and nothing to mount on. */
static char *locate(const char *path, struct stat *file)
{
	AUTO(free) char *real = realpath(path, NULL);

	if (real && stat(real, file) == 0)
		return MOVE(real);
	if (errno != ENOENT && errno != ENOTDIR && errno != EACCES)
		die("%s: %m", path);
	return NULL;
}

void mounts_hide(const char *path)
{
	struct stat file;
	AUTO(free) char *real = locate(path, &file);

	if (real)
		show_read_only(S_ISDIR(file.st_mode) ? EMPTY_FOLDER : EMPTY_FILE, real);
}

void mounts_read_only(const char *path)
{
	struct stat file;
	AUTO(free) char *real = locate(path, &file);

	if (real)
		show_read_only(real, real);
}

static void pin_path(const char *path, int depth);

static void pin_link_target(const char *parent, const char *link, int depth)
{
	char target[PATH_MAX] = "";

	if (depth == SYMLINK_DEPTH_MAX || readlink(link, target, sizeof(target) - 1) < 0)
		return;
	AUTO(free) char *path = xasprintf("%s%s", *target == '/' ? "" : parent, target);
	pin_path(path, depth + 1);
}

/*
 * The kernel will not rename what has a mount on it, through whichever mount of this namespace.
 * So a folder's copy goes on a stack that is out of sight, where the next lands on it. Mounting
 * the folder on itself would make renames and hard links across it fail.
 */
static void pin_entry(const char *parent, const char *path, int depth)
{
	struct statfs system;
	struct statx entry;

	if (statfs(parent, &system) || system.f_type == PROC_SUPER_MAGIC ||
	    statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, STATX_TYPE, &entry))
		return;
	bool link = S_ISLNK(entry.stx_mode);
	if (link)
		pin_link_target(parent, path, depth);
	if ((!link && !S_ISDIR(entry.stx_mode)) || entry.stx_attributes & STATX_ATTR_MOUNT_ROOT ||
	    faccessat(AT_FDCWD, parent, W_OK, AT_EACCESS))
		return;
	AUTO_FD int tree = copy_tree(path, AT_SYMLINK_NOFOLLOW);
	attach(tree, link ? path : PIN_STACK);
}

static void pin_path(const char *path, int depth)
{
	for (size_t end = 0; path[end];) {
		size_t start = end + strspn(path + end, "/");

		end = start + strcspn(path + start, "/");
		AUTO(free) char *parent = must(strndup(path, start));
		AUTO(free) char *entry = must(strndup(path, end));
		pin_entry(parent, entry, depth);
	}
}

void mounts_pin(const char *path)
{
	AUTO(free) char *here = *path == '/' ? NULL : get_current_dir_name();
	AUTO(free) char *absolute = xasprintf("%s/%s", here ?: "", path);

	pin_path(absolute, 0);
}
