#include "common/document/operator.h"

#include <errno.h>

#include "common/document/build.h"
#include "common/sealed.h"

static const struct shape audit_shape = {
	.words = (const char *const[]){ "none", "metadata", "full", NULL },
};

static int outcome(struct document *doc, char **error)
{
	if (!doc->error)
		return 0;
	*error = MOVE(doc->error);
	return -EINVAL;
}

static void refuse_secrets(struct document *doc)
{
	const char *advice = "posternd holds no secrets; give this one in a sandbox's own policy";

	DOCUMENT_FOREACH(at, doc, "secrets.secrets")
	document_fail(doc, "%s: %s", at.place, advice);
	DOCUMENT_FOREACH(at, doc, "rules")
	if (json_array_size(json_at(at.value, "action.inject")))
		document_fail(doc, "%s.action.inject: %s", at.place, advice);
}

static void check_floor_keys(struct document *doc)
{
	static const char *const settings[] = { "dns.nameservers",
						"dns.query_timeout_ms",
						"tls",
						"secrets",
						"ports",
						"interface",
						"max_connections",
						"trust_host_cas",
						"rate_limiter",
						"mode" };
	const json_t *floor = doc->layers[LAYER_FILE].json;

	for (size_t i = 0; i < COUNT(settings); i++)
		if (json_at(floor, settings[i]))
			document_fail(doc,
				      "floor: %s: a floor holds only rules; move this to defaults",
				      settings[i]);
	bool stated = json_at(floor, "policy") ? json_at(floor, "policy.default_egress") &&
							 json_at(floor, "policy.default_ingress")
					       : json_at(floor, "allow_internet_access") != NULL;
	if (!stated)
		document_fail(doc,
			      "floor: it must state its defaults; add \"policy\": "
			      "{\"default_egress\": \"allow\", \"default_ingress\": \"allow\"}");
}

int document_compile_floor(const json_t *floor, char **error)
{
	AUTO_DOCUMENT struct document doc = { 0 };
	const json_t *given = json_object_get(floor, "audit");
	json_auto_t *audit = given && !json_is_null(given)
				     ? shape_conform(&doc, "floor: audit", &audit_shape, given)
				     : NULL;
	json_auto_t *rules = json_copy((json_t *)floor);

	json_object_del(rules, "audit");
	document_set_layer(&doc, LAYER_FILE, "floor", rules);
	refuse_secrets(&doc);
	check_floor_keys(&doc);
	Policy *policy = document_build(&doc, NULL);
	if (!policy)
		return outcome(&doc, error);
	policy->least_audit = audit_level_of(audit, AUDIT_LEVEL__NONE);
	int fd = sealed_pack(&policy->base);
	if (fd < 0)
		document_fail(&doc, "floor: %s", strerror(-fd));
	return fd < 0 ? outcome(&doc, error) : fd;
}

int document_check_defaults(const json_t *defaults, char **error)
{
	AUTO_DOCUMENT struct document doc = { 0 };

	document_set_layer(&doc, LAYER_DEFAULTS, "defaults", defaults);
	refuse_secrets(&doc);
	document_build(&doc, NULL);
	return outcome(&doc, error);
}

char *document_defaults_ca(const json_t *defaults, const char *key)
{
	AUTO_DOCUMENT struct document doc = { 0 };

	document_set_layer(&doc, LAYER_DEFAULTS, "defaults", defaults);
	const char *path = text_at(document_find(&doc, "tls.intercept_ca").value, key, NULL);
	return path ? xstrdup(path) : NULL;
}
