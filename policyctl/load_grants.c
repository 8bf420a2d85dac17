/*
 * Keeps a value with the hosts that its giver chose. Otherwise a tenant's document could name a
 * secret of the template, or an update one that it does not know, and send it somewhere new.
 */
#include <stdlib.h>

#include "common/document/text.h"
#include "common/policy/shadow.h"
#include "policyctl/loader.h"

#define USES_MAX (SECRETS_MAX * SECRET_HOSTS_MAX)

/* A value may go to a host. */
struct use {
	const char *name;
	const char *origin;
	uint32_t layer;
	Target host;
	bool unverified;
};

struct uses {
	struct use *items;
	size_t count;
	size_t next; /* where to start looking: two versions of a policy mostly run in step */
};

static void add_use(struct uses *uses, struct use use)
{
	if (powerof2(uses->count))
		uses->items = xreallocarray(uses->items, 2 * uses->count + 1, sizeof(use));
	uses->items[uses->count++] = use;
}

static void add_injections(struct uses *uses, const RequestRule *rule, const RequestRule *host_of)
{
	struct use use = { .origin = rule->origin, .layer = rule->layer };

	for (size_t i = 0; i < rule->n_inject && request_rule_target(host_of, &use.host); i++) {
		use.name = rule->inject[i]->secret;
		add_use(uses, use);
	}
}

static struct uses uses_of(struct loader *loader, const Policy *policy)
{
	struct uses uses = { 0 };

	for (size_t i = 0; i < policy->n_secrets; i++) {
		const Secret *secret = policy->secrets[i];
		struct use use = { secret->name, secret->origin, secret->layer, TARGET__INIT,
				   !secret->require_tls_identity };

		use.host.kind = TARGET__KIND__NAME;
		for (size_t j = 0; j < secret->n_hosts; j++) {
			use.host.name = secret->hosts[j];
			add_use(&uses, use);
		}
	}
	for (size_t i = 0; i < policy->n_request_rules; i++) {
		const RequestRule *rule = policy->request_rules[i];
		bool hostless = rule->n_inject && !rule->sni && !rule->host;

		add_injections(&uses, rule, rule);
		/* It applies where the others do, and whoever wrote those chose the host. */
		for (size_t j = 0; hostless && j < policy->n_request_rules; j++) {
			RequestRule joint = *rule;

			joint.layer = policy->request_rules[j]->layer;
			add_injections(&uses, &joint, policy->request_rules[j]);
		}
		if (!document_within(loader->doc, "the policy", "pairs of value and host",
				     uses.count, USES_MAX))
			break;
	}
	return uses;
}

static bool is_granted(const struct use *use, struct uses *grants, unsigned layers)
{
	for (size_t i = 0; i < grants->count; i++) {
		size_t at = (grants->next + i) % grants->count;
		const struct use *grant = &grants->items[at];

		if (grant->layer < LAYER_COUNT && (layers >> grant->layer & 1) &&
		    strcmp(grant->name, use->name) == 0 && grant->unverified >= use->unverified &&
		    target_covers(&grant->host, &use->host)) {
			grants->next = at;
			return true;
		}
	}
	return false;
}

static void check_use(struct loader *loader, const struct use *use, struct uses *now,
		      struct uses *before)
{
	const struct value *value = values_find(loader, use->name);
	AUTO_BUF struct buf host = { 0 };

	target_text(&host, &use->host);
	if (value) {
		if (!(value->layers >> use->layer & 1) && !is_granted(use, now, value->layers))
			document_fail(
				loader->doc,
				"%s: %s has its value from elsewhere, where %s is not among its "
				"hosts; add the host there, or give a value here",
				use->origin, use->name, buf_text(&host));
	} else if (values_kept(loader, use->name)) {
		if (!is_granted(use, before, ~0U))
			document_fail(loader->doc,
				      "%s: %s gains the host %s%s, so give its value again",
				      use->origin, use->name, buf_text(&host),
				      use->unverified ? " without verification" : "");
	} else if (!loader->base->dry) {
		document_fail(loader->doc,
			      "%s: %s has no value; give a value, a source, or --secret VAR@%s",
			      use->origin, use->name, buf_text(&host));
	}
}

void grants_check(struct loader *loader, const Policy *policy)
{
	struct uses now = uses_of(loader, policy), before = { 0 };

	if (loader->current)
		before = uses_of(loader, loader->current);
	for (size_t i = 0; i < now.count && !loader->doc->error; i++) {
		check_use(loader, &now.items[i], &now, &before);
		if (!loader->base->dry)
			strings_add(&loader->loaded->used_names, now.items[i].name);
	}
	free(now.items);
	free(before.items);
}
