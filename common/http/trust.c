/* Verifies origins. Distrusts their certificates. */
#include "common/http/trust.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/sha.h>
#include <openssl/x509v3.h>
#include <stdlib.h>

#include "common/http/roots.h"
#include "common/policy/policy.h"
#include "common/sealed.h"

#define SYSTEM_ROOTS_MAX (64 << 20)
#define CHAIN_MAX 16

struct trust {
	const TlsSettings *settings;
	struct roots system, upstream;
	struct roots *scoped; /* one for each of settings->scoped_roots */
	struct buf own_ca;
	uint8_t digest[SHA256_DIGEST_LENGTH];
};

static void take_digest(struct trust *trust)
{
	AUTO_BUF struct buf packed = { 0 };
	const ProtobufCMessage *settings = &trust->settings->base;
	SHA256_CTX context;

	packed.len = protobuf_c_message_pack(
		settings, buf_reserve(&packed, protobuf_c_message_get_packed_size(settings)));
	SHA256_Init(&context);
	SHA256_Update(&context, &packed.len, sizeof(packed.len));
	SHA256_Update(&context, packed.data, packed.len);
	SHA256_Update(&context, trust->system.pem.data, trust->system.pem.len);
	SHA256_Final(trust->digest, &context);
}

int trust_new(const TlsSettings *settings, int system_roots, struct reader own_ca,
	      struct trust **out)
{
	struct reader pem;
	int err = sealed_map(system_roots, SYSTEM_ROOTS_MAX, &pem);

	if (err)
		return err;
	struct trust *trust = NEW(struct trust);
	trust->settings = settings;
	trust->system.pem = pem;
	trust->upstream.pem =
		reader_of(settings->upstream_roots.data, settings->upstream_roots.len);
	trust->scoped = xcalloc(settings->n_scoped_roots + 1, sizeof(*trust->scoped));
	for (size_t i = 0; i < settings->n_scoped_roots; i++)
		trust->scoped[i].pem = reader_of(settings->scoped_roots[i]->pem.data,
						 settings->scoped_roots[i]->pem.len);
	buf_add(&trust->own_ca, own_ca.data, own_ca.len);
	take_digest(trust);
	*out = trust;
	return 0;
}

void trust_free(struct trust *trust)
{
	if (!trust)
		return;
	sealed_unmap(&trust->system.pem);
	roots_free(&trust->system);
	roots_free(&trust->upstream);
	for (size_t i = 0; i < trust->settings->n_scoped_roots; i++)
		roots_free(&trust->scoped[i]);
	free(trust->scoped);
	buf_free(&trust->own_ca);
	free(trust);
}

bool trust_equal(const struct trust *a, const struct trust *b)
{
	return memcmp(a->digest, b->digest, sizeof(a->digest)) == 0;
}

/* The narrowest pattern decides; of two that are the same, the first. */
bool trust_is_required(const struct trust *trust, const struct hostname *name)
{
	const ScopedVerify *best = NULL;

	for (size_t i = 0; i < trust->settings->n_scoped_verify; i++) {
		const ScopedVerify *scope = trust->settings->scoped_verify[i];

		if (host_pattern_matches(scope->pattern, name) &&
		    (!best || !host_pattern_covers(scope->pattern, best->pattern)))
			best = scope;
	}
	return best ? best->verify : trust->settings->verify_upstream;
}

static void offer_roots(struct trust *trust, const struct hostname *name, X509_NAME *subject,
			X509_STORE *store)
{
	roots_offer(&trust->system, subject, store);
	roots_offer(&trust->upstream, subject, store);
	for (size_t i = 0; i < trust->settings->n_scoped_roots; i++)
		if (host_pattern_matches(trust->settings->scoped_roots[i]->pattern, name))
			roots_offer(&trust->scoped[i], subject, store);
}

static bool parse_chain(const SSL *ssl, STACK_OF(X509) * chain)
{
	const STACK_OF(CRYPTO_BUFFER) *sent = SSL_get0_peer_certificates(ssl);

	for (size_t i = 0; i < MIN(sk_CRYPTO_BUFFER_num(sent), CHAIN_MAX); i++) {
		X509 *certificate = X509_parse_from_buffer(sk_CRYPTO_BUFFER_value(sent, i));

		if (!certificate || !sk_X509_push(chain, certificate))
			return false;
	}
	return sk_X509_num(chain) > 0;
}

static bool expect_identity(X509_VERIFY_PARAM *param, const struct hostname *name,
			    const struct addr *addr)
{
	/* The origin's own chain may lead on to an expired root, past one that is trusted. */
	X509_VERIFY_PARAM_set_flags(param, X509_V_FLAG_TRUSTED_FIRST | X509_V_FLAG_PARTIAL_CHAIN);
	X509_VERIFY_PARAM_set_hostflags(param, X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
	if (name->len)
		return X509_VERIFY_PARAM_set1_host(param, name->text, name->len);
	if (addr_is_ipv4(addr))
		return X509_VERIFY_PARAM_set1_ip(param, addr_ipv4(addr), sizeof(struct in_addr));
	return X509_VERIFY_PARAM_set1_ip(param, addr->bytes, sizeof(addr->bytes));
}

/*
 * policyd can order a leaf for any name. If the sandbox's CA is also a root, as a company's may be,
 * it could then pose as an origin and be sent that origin's key.
 */
static bool is_own_leaf(struct trust *trust, X509 *leaf)
{
	char organisation[sizeof(TRUST_OWN_ORGANISATION)] = "";
	bool own = false;

	X509_NAME_get_text_by_NID(X509_get_subject_name(leaf), NID_organizationName, organisation,
				  sizeof(organisation));
	if (strcmp(organisation, TRUST_OWN_ORGANISATION) != 0)
		return false;
	BIO *pem = must(BIO_new_mem_buf(buf_text(&trust->own_ca), -1));
	for (X509 *ca; (ca = PEM_read_bio_X509(pem, NULL, NULL, NULL)); X509_free(ca)) {
		EVP_PKEY *key = X509_get_pubkey(ca);

		own |= key && X509_verify(leaf, key) == 1;
		EVP_PKEY_free(key);
	}
	BIO_free(pem);
	return own;
}

static const char *verify_chain(struct trust *trust, STACK_OF(X509) * chain,
				const struct hostname *name, const struct addr *addr)
{
	X509_STORE *store = must(X509_STORE_new());
	X509_STORE_CTX *context = must(X509_STORE_CTX_new());
	X509 *leaf = sk_X509_value(chain, 0);
	const char *error = NULL;

	offer_roots(trust, name, X509_get_subject_name(leaf), store);
	for (size_t i = 0; i < sk_X509_num(chain); i++)
		offer_roots(trust, name, X509_get_issuer_name(sk_X509_value(chain, i)), store);
	if (!X509_STORE_CTX_init(context, store, leaf, chain) ||
	    !X509_STORE_CTX_set_default(context, "ssl_server") ||
	    !expect_identity(X509_STORE_CTX_get0_param(context), name, addr))
		error = "it could not be checked";
	else if (is_own_leaf(trust, leaf))
		error = "it is one that this sandbox made for its guest";
	else if (X509_verify_cert(context) != 1)
		error = X509_verify_cert_error_string(X509_STORE_CTX_get_error(context));
	X509_STORE_CTX_free(context);
	X509_STORE_free(store);
	return error;
}

const char *trust_verify(struct trust *trust, const SSL *ssl, const struct hostname *name,
			 const struct addr *addr)
{
	STACK_OF(X509) *chain = must(sk_X509_new_null());
	const char *error = parse_chain(ssl, chain) ? verify_chain(trust, chain, name, addr)
						    : "it is malformed";

	sk_X509_pop_free(chain, X509_free);
	ERR_clear_error();
	return error;
}
