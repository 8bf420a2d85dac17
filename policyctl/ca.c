/* policyctl ca: prints what a guest must trust, or makes a CA to bake into images. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/sealed.h"
#include "policyctl/authority.h"
#include "policyctl/bundle.h"
#include "policyctl/client.h"
#include "policyctl/policyctl.h"

/* Never replaces a file: images that trust the old CA would stop working. */
static int write_new(const char *path, struct reader content, mode_t mode)
{
	AUTO_FD int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);

	if (fd >= 0 && write(fd, content.data, content.len) == (ssize_t)content.len)
		return 0;
	say("%s: %m%s", path,
	    errno == EEXIST ? "; choose another folder, or remove the old CA" : "");
	if (fd >= 0)
		unlink(path);
	return -EIO;
}

static void print_json_line(json_t *object)
{
	json_dumpf(must(object), stdout, 0);
	putchar('\n');
	json_decref(object);
}

static int create(const char *folder)
{
	if (mkdir(folder, 0755) && errno != EEXIST)
		die("%s: %m", folder);
	AUTO(free) char *real = realpath(folder, NULL);
	if (!real)
		die("%s: %m", folder);
	AUTO(free) char *cert_path = xasprintf("%s/ca.pem", real);
	AUTO(free) char *key_path = xasprintf("%s/ca-key.pem", real);
	struct authority ca = authority_create("for images");
	struct reader key;
	int err = sealed_map(ca.key_fd, SIZE_MAX, &key);

	if (!err)
		err = write_new(cert_path, buf_reader(&ca.cert), 0644);
	if (!err && (err = write_new(key_path, key, 0600)))
		unlink(cert_path);
	sealed_unmap(&key);
	fd_close(&ca.key_fd);
	buf_free(&ca.cert);
	if (err)
		return EXIT_DENIED;
	print_json_line(json_pack("{s:{s:{s:s, s:s}}}", "tls", "intercept_ca", "cert_path",
				  cert_path, "key_path", key_path));
	return 0;
}

static void show(const char *name, bool whole, bool json)
{
	AUTO(client_free) struct client *client = client_open(name);
	const Sandbox *sandbox = client_describe(client)->sandbox;
	const Policy *policy = client_policy(client);
	AUTO_BUNDLE struct bundle bundle = { 0 };
	AUTO_BUF struct buf pem = { 0 };

	if (whole)
		bundle_add_sandbox(&bundle, sandbox, policy, policy->trust_host_cas);
	else
		bundle_add(&bundle, reader_of(sandbox->ca_cert.data, sandbox->ca_cert.len));
	bundle_write_pem(&bundle, &pem);
	if (json)
		print_json_line(json_pack("{s:s}", "pem", buf_text(&pem)));
	else
		fputs(buf_text(&pem), stdout);
}

int ca_main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "bundle", no_argument, NULL, 'b' },
		{ "create", required_argument, NULL, 'c' },
		{ "json", no_argument, NULL, 'j' },
		{ 0 },
	};
	const char *folder = NULL;
	bool whole = false;
	bool json = false;

	for (int option; (option = next_option(argc, argv, "", options)) != -1;) {
		whole |= option == 'b';
		json |= option == 'j';
		folder = option == 'c' ? optarg : folder;
	}
	expect_operands(argc, !folder, !folder);
	if (folder && whole)
		usage_error("--bundle is for a sandbox: policyctl ca NAME --bundle");
	if (folder)
		return create(folder);
	show(argv[optind], whole, json);
	return 0;
}
