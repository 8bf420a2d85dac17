#include "posternd/config.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <stdlib.h>
#include <syslog.h>

#include "common/buf.h"
#include "common/document/operator.h"
#include "common/sealed.h"

#define CONFIG_MAX (32 << 20)
#define CERT_MAX (64 * 1024)
#define DEFAULT_SANDBOXES_PER_USER 256
#define DEFAULT_MESSAGE_BYTES 8000
#define MESSAGE_BYTES_MIN 1024
#define MESSAGE_BYTES_MAX 65000

/* Each returns NULL, or what is wrong with the value, for the caller to free. */
struct key {
	const char *name;
	char *(*take)(struct config *config, const json_t *value);
};

void config_free(struct config *config)
{
	if (!config)
		return;
	fd_close(&config->floor);
	fd_close(&config->ca_key);
	free(config->defaults);
	free(config->ca_cert);
	free(config->netns_dir);
	free(config);
}

static char *unknown_key(const char *name, const struct key *keys)
{
	AUTO_BUF struct buf text = { 0 };

	buf_add_text(&text, "unknown key ");
	buf_add_json(&text, reader_of_text(name));
	for (const struct key *key = keys; key->name; key++)
		buf_printf(&text, "%s%s", key == keys ? "; the keys here are " : ", ", key->name);
	return xstrdup(buf_text(&text));
}

static char *take_object(struct config *config, const json_t *object, const struct key *keys)
{
	const char *name;
	json_t *value;

	if (!json_is_object(object))
		return xstrdup("must be an object, in { }");
	json_object_foreach((json_t *)object, name, value) {
		const struct key *key = keys;

		while (key->name && strcmp(key->name, name) != 0)
			key++;
		if (!key->name)
			return unknown_key(name, keys);
		AUTO(free) char *error = json_is_null(value) ? NULL : key->take(config, value);
		if (error)
			return xasprintf("%s: %s", name, error);
	}
	return NULL;
}

static char *take_number(const json_t *value, json_int_t least, json_int_t most, uint64_t *out)
{
	if (!json_is_integer(value) || json_integer_value(value) < least ||
	    json_integer_value(value) > most)
		return xasprintf("must be a whole number from %lld to %lld", least, most);
	*out = json_integer_value(value);
	return NULL;
}

static char *take_floor(struct config *config, const json_t *value)
{
	char *error = NULL;

	config->floor = document_compile_floor(value, &error);
	return error;
}

static char *take_ca(struct config *config, const char *cert_path, const char *key_path)
{
	AUTO_BUF struct buf cert = { 0 };
	AUTO_FD int fd = open(cert_path, O_RDONLY | O_CLOEXEC);
	int err = fd < 0 ? -errno : buf_read_all(&cert, fd, CERT_MAX);

	if (err)
		return xasprintf("tls.intercept_ca: %s: %s", cert_path, strerror(-err));
	/* Every sandbox's owner is given this file. */
	if (!strstr(buf_text(&cert), "BEGIN CERTIFICATE") || strstr(buf_text(&cert), "PRIVATE KEY"))
		return xasprintf("tls.intercept_ca: %s must hold PEM certificates and no key; "
				 "policyctl ca --create makes such a pair",
				 cert_path);
	config->ca_cert = xstrdup(buf_text(&cert));
	config->ca_key = open(key_path, O_RDONLY | O_CLOEXEC);
	return config->ca_key < 0 ? xasprintf("tls.intercept_ca: %s: %m", key_path) : NULL;
}

static char *take_defaults(struct config *config, const json_t *value)
{
	char *error = NULL;

	if (document_check_defaults(value, &error))
		return error;
	config->defaults = must(json_dumps(value, JSON_COMPACT));
	AUTO(free) char *cert_path = document_defaults_ca(value, "cert_path");
	AUTO(free) char *key_path = document_defaults_ca(value, "key_path");
	return cert_path && key_path ? take_ca(config, cert_path, key_path) : NULL;
}

static char *take_group(struct config *config, const json_t *value)
{
	if (!json_is_string(value))
		return xstrdup("must be a group's name, in quotes");
	const struct group *group = getgrnam(json_string_value(value));
	if (!group)
		return xasprintf("there is no group %s; make it with: addgroup --system %s",
				 json_string_value(value), json_string_value(value));
	config->socket_group = group->gr_gid;
	return NULL;
}

static char *take_cap(struct config *config, const json_t *value)
{
	return take_number(value, 0, 65536, &config->max_sandboxes_per_user);
}

static char *take_netns_dir(struct config *config, const json_t *value)
{
	if (!json_is_string(value) || *json_string_value(value) != '/')
		return xstrdup("must be an absolute path, such as \"/run/netns\"");
	config->netns_dir = xstrdup(json_string_value(value));
	return NULL;
}

static char *take_facility(struct config *config, const json_t *value)
{
	static const struct {
		const char *name;
		int code;
	} facilities[] = {
		{ "daemon", LOG_DAEMON },     { "user", LOG_USER },	{ "auth", LOG_AUTH },
		{ "authpriv", LOG_AUTHPRIV }, { "local0", LOG_LOCAL0 }, { "local1", LOG_LOCAL1 },
		{ "local2", LOG_LOCAL2 },     { "local3", LOG_LOCAL3 }, { "local4", LOG_LOCAL4 },
		{ "local5", LOG_LOCAL5 },     { "local6", LOG_LOCAL6 }, { "local7", LOG_LOCAL7 },
	};

	for (size_t i = 0; json_is_string(value) && i < COUNT(facilities); i++) {
		if (strcasecmp(json_string_value(value), facilities[i].name) == 0) {
			config->syslog.facility = facilities[i].code;
			return NULL;
		}
	}
	return xstrdup("must be daemon, user, auth, authpriv, or local0 to local7");
}

static char *take_max_bytes(struct config *config, const json_t *value)
{
	uint64_t bytes = 0;
	char *error = take_number(value, MESSAGE_BYTES_MIN, MESSAGE_BYTES_MAX, &bytes);

	config->syslog.max_bytes = bytes;
	return error;
}

static char *take_syslog(struct config *config, const json_t *value)
{
	static const struct key keys[] = {
		{ "facility", take_facility },
		{ "max_bytes", take_max_bytes },
		{ 0 },
	};

	return take_object(config, value, keys);
}

static char *take_file(struct config *config, int fd)
{
	static const struct key keys[] = {
		{ "floor", take_floor },
		{ "defaults", take_defaults },
		{ "socket_group", take_group },
		{ "max_sandboxes_per_user", take_cap },
		{ "netns_dir", take_netns_dir },
		{ "syslog", take_syslog },
		{ 0 },
	};
	AUTO_BUF struct buf text = { 0 };
	json_error_t problem;
	int err = buf_read_all(&text, fd, CONFIG_MAX);

	if (err)
		return xstrdup(strerror(-err));
	if (strncmp(buf_text(&text), "\xef\xbb\xbf", 3) == 0)
		buf_consume(&text, 3);
	json_auto_t *root =
		json_loadb((const char *)text.data, text.len, JSON_REJECT_DUPLICATES, &problem);
	if (!root)
		return xasprintf("line %d, column %d: %s", problem.line, problem.column,
				 problem.text);
	return take_object(config, root, keys);
}

struct config *config_load(const char *path, char **error)
{
	AUTO(config_free) struct config *config = NEW(struct config);
	AUTO_FD int fd = open(path ? path : CONFIG_PATH, O_RDONLY | O_CLOEXEC);
	AUTO(free) char *problem = NULL;

	*config = (struct config){ .floor = -1,
				   .ca_key = -1,
				   .socket_group = CONFIG_NO_GROUP,
				   .max_sandboxes_per_user = DEFAULT_SANDBOXES_PER_USER,
				   .syslog = SYSLOG_SETTINGS__INIT };
	config->syslog.facility = LOG_DAEMON;
	config->syslog.max_bytes = DEFAULT_MESSAGE_BYTES;
	if (fd >= 0)
		problem = take_file(config, fd);
	else if (path || errno != ENOENT)
		problem = xasprintf("%m");
	if (!problem && config->floor < 0)
		config->floor = sealed_create("floor", reader_of_text(""));
	if (!problem && config->floor < 0)
		problem = xstrdup(strerror(-config->floor));
	if (!problem)
		return MOVE(config);
	*error = xasprintf("%s: %s", path ? path : CONFIG_PATH, problem);
	return NULL;
}
