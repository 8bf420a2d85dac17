/*
 * Decides what is hidden from the command and what is put in front of it. All of /run is replaced,
 * which takes away the resolver, nscd, the buses, the journal and most agents and container
 * engines, whatever their names and whenever they start. The lists here cover the rest.
 */
#include "policyctl/run/view.h"

#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/addr.h"
#include "common/rundir.h"
#include "policyctl/bundle.h"
#include "policyctl/run/mounts.h"

#define NSSWITCH "/etc/nsswitch.conf"
#define NSSWITCH_MAX (1 << 20)

/* Sockets that match the pattern, under the variable's value if there is one. */
static const struct {
	const char *variable;
	const char *pattern;
} sockets[] = {
	{ NULL, "/dev/log" },
	{ NULL, "/tmp/{ssh-*,tmux-*,.X11-unix}/*" },
	{ NULL, "/tmp/{dbus-*,vscode-*.sock}" },
	{ NULL, "/var/run/{*,nscd/*,dbus/*}" },
	{ NULL, "/var/{lib,snap/lxd/common}/{lxd,incus}/unix.socket" },
	{ "HOME", "/{.gnupg,.ssh,.ssh/agent,.1password,.docker/run,.docker/desktop}/*" },
	{ "GNUPGHOME", "/*" },
	{ "XDG_RUNTIME_DIR", "/{*,gnupg/*,keyring/*,podman/*,systemd/*}" },
};

/* Variables that hold a socket's path, from the first slash up to any comma. */
static const char *const socket_variables[] = {
	"SSH_AUTH_SOCK", "DBUS_SESSION_BUS_ADDRESS", "DBUS_SYSTEM_BUS_ADDRESS",
	"DOCKER_HOST",	 "CONTAINER_HOST",	     "TMUX",
};

static void hide_if_socket(const char *path)
{
	struct stat file;

	if (stat(path, &file) == 0 && S_ISSOCK(file.st_mode))
		mounts_hide(path);
}

static void hide_matching_sockets(const char *folder, const char *pattern)
{
	AUTO_BUF struct buf whole = { 0 };
	glob_t found = { 0 };

	for (; *folder; folder++)
		buf_printf(&whole, "%s%c", strchr("\\*?[{},", *folder) ? "\\" : "", *folder);
	buf_add_text(&whole, pattern);
	if (glob(buf_text(&whole), GLOB_BRACE | GLOB_NOSORT, NULL, &found) == 0)
		for (size_t i = 0; i < found.gl_pathc; i++)
			hide_if_socket(found.gl_pathv[i]);
	globfree(&found);
}

static void hide_named_socket(const char *variable)
{
	const char *start = strchr(getenv(variable) ?: "", '/') ?: "";
	AUTO(free) char *path = must(strndup(start, strcspn(start, ",;")));

	hide_if_socket(path);
}

static void hide_sockets(void)
{
	for (size_t i = 0; i < COUNT(sockets); i++) {
		const char *folder = sockets[i].variable ? getenv(sockets[i].variable) : "";

		if (folder && (*folder || !sockets[i].variable))
			hide_matching_sockets(folder, sockets[i].pattern);
	}
	for (size_t i = 0; i < COUNT(socket_variables); i++)
		hide_named_socket(socket_variables[i]);
}

static bool has_input(const struct strings *paths)
{
	struct stat input;
	struct stat file;

	if (fstat(STDIN_FILENO, &input) || !S_ISREG(input.st_mode))
		return false;
	for (size_t i = 0; i < paths->count; i++)
		if (stat(paths->items[i], &file) == 0 && file.st_dev == input.st_dev &&
		    file.st_ino == input.st_ino)
			return true;
	return false;
}

static void drop_input(void)
{
	AUTO_FD int null = open("/dev/null", O_RDONLY | O_CLOEXEC);

	if (null < 0 || dup2(null, STDIN_FILENO) < 0)
		die("/dev/null: %m");
}

static void conceal(const char *path)
{
	mounts_pin(path);
	mounts_hide(path);
}

/* A value that was typed is gone from the terminal, which the command needs. */
static void conceal_source(const char *path)
{
	struct stat file;

	if (stat(path, &file) || !S_ISCHR(file.st_mode))
		conceal(path);
}

static void protect(const char *path)
{
	mounts_pin(path);
	mounts_read_only(path);
}

static void each(const struct strings *paths, void (*treat)(const char *path))
{
	for (size_t i = 0; i < paths->count; i++)
		treat(paths->items[i]);
}

/* A folder that is missing is made, or a sandbox that starts later would be within reach. */
static void conceal_run_folder(const char *path)
{
	mkdir(path, 0700);
	conceal(path);
}

/* Every folder that rundir_own may choose for this user; those in /run are gone already. */
static void conceal_run_folders(void)
{
	const char *session = getenv("XDG_RUNTIME_DIR") ?: "";
	AUTO(free) char *in_session = xasprintf("%s/postern", session);
	AUTO(free) char *in_tmp = xasprintf("/tmp/postern-%u", geteuid());

	conceal_run_folder(rundir_system());
	if (*session)
		conceal_run_folder(in_session);
	if (geteuid() != 0)
		conceal_run_folder(in_tmp);
}

static void guard_files(const struct view *view)
{
	const struct loaded *loaded = view->draft->loaded;

	each(&loaded->policy_files, protect);
	if (view->audit_path)
		protect(view->audit_path);
	if (loaded->ca_cert_path) {
		protect(loaded->ca_cert_path);
		conceal(loaded->ca_key_path);
	}
	each(&loaded->secret_files, conceal_source);
	each(&view->hidden, conceal);
	conceal_run_folders();
}

static void provide_resolver(const Interface *interface)
{
	AUTO_BUF struct buf text = { 0 };
	struct addr gateway;

	if (addr_from_wire(interface->gateway4, &gateway) == 0 ||
	    addr_from_wire(interface->gateway6, &gateway) == 0)
		buf_printf(&text, "nameserver %s\noptions edns0\n", addr_text(&gateway).text);
	mounts_write(VIEW_FOLDER "/resolv.conf", buf_reader(&text));
	if (!mounts_replace("/etc/resolv.conf", VIEW_FOLDER "/resolv.conf"))
		say("lookups will fail: /etc/resolv.conf must exist, even if it is empty");
}

/* The host may leave its lookups to a service that is hidden now. */
static void provide_name_service(void)
{
	AUTO_FD int fd = open(NSSWITCH, O_RDONLY | O_CLOEXEC);
	AUTO_BUF struct buf hosts = { 0 };
	AUTO_BUF struct buf text = { 0 };

	if (fd < 0 || buf_read_all(&hosts, fd, NSSWITCH_MAX))
		return;
	AUTO(free) char *lines = xstrdup(buf_text(&hosts));
	for (char *rest = lines, *line; (line = strsep(&rest, "\n"));) {
		if (strncmp(line + strspn(line, " \t"), "hosts", strlen("hosts")) == 0)
			line = strstr(line, "myhostname") ? "hosts: files myhostname dns"
							  : "hosts: files dns";
		buf_printf(&text, "%s\n", line);
	}
	mounts_write(VIEW_FOLDER "/nsswitch.conf", buf_reader(&text));
	mounts_replace(NSSWITCH, VIEW_FOLDER "/nsswitch.conf");
}

/* The system's bundle is replaced too, for clients that read no variable, such as apt and wget. */
static void provide_trust(const struct draft *draft)
{
	AUTO_BUNDLE struct bundle bundle = { 0 };
	AUTO_BUF struct buf pem = { 0 };
	AUTO_BUF struct buf jks = { 0 };

	bundle_add_sandbox(&bundle, &draft->sandbox, draft->loaded->policy, true);
	bundle_write_pem(&bundle, &pem);
	bundle_write_jks(&bundle, &jks);
	mounts_write(VIEW_BUNDLE, buf_reader(&pem));
	mounts_write(VIEW_TRUST_STORE, buf_reader(&jks));
	mounts_replace(SYSTEM_CA_BUNDLE, VIEW_BUNDLE);
}

static void provide_run_folders(void)
{
	AUTO(free) char *session = xasprintf("/run/user/%u", geteuid());

	if (mkdir("/run/lock", 0755) || chmod("/run/lock", 01777) || mkdir("/run/user", 0755) ||
	    mkdir(session, 0700))
		die("cannot fill /run: %m");
}

/* The old working directory would lead beneath the new mounts. */
static void return_to(const char *folder)
{
	if (chdir(folder))
		die("the working directory %s is out of the command's reach: %m; start from "
		    "another",
		    folder);
}

void view_build(const struct view *view)
{
	const struct loaded *loaded = view->draft->loaded;
	bool input_is_guarded =
		has_input(&loaded->secret_files) || has_input(&loaded->policy_files);
	AUTO(free) char *here = getcwd(NULL, 0);
	mode_t mask = umask(022);

	if (!here)
		die("cannot find the working directory: %m");
	mounts_begin();
	if (mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL))
		die("cannot mount /proc: %m; inside a container, no part of /proc may be masked");
	provide_run_folders();
	provide_resolver(view->draft->sandbox.interface);
	provide_name_service();
	provide_trust(view->draft);
	hide_sockets();
	guard_files(view);
	/* As with --policy /dev/stdin < FILE: a descriptor leads past any mount. */
	if (input_is_guarded)
		drop_input();
	mounts_read_only("/sys");
	mounts_finish();
	return_to(here);
	umask(mask);
}
