/* Distrusts the order. Of its bytes, only a checked name or address and a checked point are signed.
 */
#include "secretd/issuer.h"

#include <openssl/ec_key.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "common/http/trust.h"

#define SERIAL_LEN 16
#define COMMON_NAME_MAX 64
#define POINT_LEN 65
#define SECONDS_PER_DAY 86400

DEFINE_AUTO(ASN1_TIME *, ASN1_TIME_free)
DEFINE_AUTO(ASN1_STRING *, ASN1_STRING_free)
DEFINE_AUTO(BIGNUM *, BN_free)
DEFINE_AUTO(BIO *, BIO_free)
DEFINE_AUTO(EC_KEY *, EC_KEY_free)
DEFINE_AUTO(EVP_PKEY *, EVP_PKEY_free)
DEFINE_AUTO(X509 *, X509_free)

static EVP_PKEY *read_key(const struct issuer *issuer)
{
	if (!issuer->key)
		return NULL;
	AUTO(BIO_free)
	BIO *pem = must(BIO_new_mem_buf(issuer->key->text.data, issuer->key->text.len));

	return PEM_read_bio_PrivateKey(pem, NULL, NULL, NULL);
}

const char *issuer_set_key(struct issuer *issuer, struct reader pem)
{
	if (issuer->key || !pem.len || pem.len > LOCKED_TEXT_MAX)
		return "the CA's key is empty, too long or given twice";
	issuer->key = locked_hold(pem);
	return NULL;
}

const char *issuer_set_certs(struct issuer *issuer, struct reader pem)
{
	AUTO(EVP_PKEY_free) EVP_PKEY *key = read_key(issuer);
	AUTO(BIO_free)
	BIO *in = must(BIO_new_mem_buf(pem.len ? pem.data : (void *)"", pem.len));
	const char *fault = "the CA's key is not that of its certificate";

	for (X509 *cert; key && issuer->n_certs < ISSUER_CHAIN_MAX &&
			 (cert = PEM_read_bio_X509(in, NULL, NULL, NULL));) {
		issuer->certs[issuer->n_certs++] = cert;
		if (fault && X509_check_private_key(cert, key)) {
			issuer->certs[issuer->n_certs - 1] = issuer->certs[0];
			issuer->certs[0] = cert;
			fault = NULL;
		}
	}
	ERR_clear_error();
	if (fault)
		issuer_free(issuer);
	return key ? fault : "the CA's key is missing, encrypted or not PEM";
}

void issuer_free(struct issuer *issuer)
{
	locked_release(issuer->key);
	for (size_t i = 0; i < issuer->n_certs; i++)
		X509_free(issuer->certs[i]);
	*issuer = (struct issuer){ 0 };
}

static int64_t seconds_of(const ASN1_TIME *time)
{
	AUTO(ASN1_TIME_free) ASN1_TIME *epoch = must(ASN1_TIME_set(NULL, 0));
	int days = 0, seconds = 0;

	return ASN1_TIME_diff(&days, &seconds, epoch, time)
		       ? (int64_t)days * SECONDS_PER_DAY + seconds
		       : 0;
}

static bool set_public_key(X509 *leaf, struct reader point)
{
	AUTO(EC_KEY_free) EC_KEY *ec = must(EC_KEY_new_by_curve_name(NID_X9_62_prime256v1));
	AUTO(EVP_PKEY_free) EVP_PKEY *key = must(EVP_PKEY_new());

	return point.len == POINT_LEN && o2i_ECPublicKey(&ec, &point.data, point.len) &&
	       EVP_PKEY_set1_EC_KEY(key, ec) && X509_set_pubkey(leaf, key);
}

static bool set_serial(X509 *leaf)
{
	uint8_t bytes[SERIAL_LEN];

	random_bytes(bytes, sizeof(bytes));
	bytes[0] = (bytes[0] & 0x3f) | 0x40;
	AUTO(BN_free) BIGNUM *number = must(BN_bin2bn(bytes, sizeof(bytes), NULL));
	AUTO(ASN1_STRING_free) ASN1_INTEGER *serial = must(BN_to_ASN1_INTEGER(number, NULL));

	return X509_set_serialNumber(leaf, serial);
}

static bool add_to_name(X509_NAME *name, int nid, const char *text)
{
	return X509_NAME_add_entry_by_NID(name, nid, MBSTRING_ASC, (const uint8_t *)text, -1, -1,
					  0);
}

/* The organisation keeps the subject from being empty when the name is too long for it. */
static bool set_subject(X509 *leaf, const char *name)
{
	X509_NAME *subject = must(X509_NAME_new());
	bool good =
		add_to_name(subject, NID_organizationName, TRUST_OWN_ORGANISATION) &&
		(strlen(name) > COMMON_NAME_MAX || add_to_name(subject, NID_commonName, name)) &&
		X509_set_subject_name(leaf, subject);

	X509_NAME_free(subject);
	return good;
}

static bool add_extension(X509 *leaf, X509 *ca, int nid, const char *value)
{
	X509V3_CTX context;

	X509V3_set_ctx(&context, ca, leaf, NULL, NULL, 0);
	X509V3_set_ctx_nodb(&context);
	X509_EXTENSION *extension = X509V3_EXT_nconf_nid(NULL, &context, nid, value);
	bool good = extension && X509_add_ext(leaf, extension, -1);

	X509_EXTENSION_free(extension);
	return good;
}

/* A name holds no comma, so it cannot add to the list that the text is read as. */
static bool describe(X509 *leaf, X509 *ca, const struct leaf_order *order)
{
	struct addr_text address = addr_text(&order->address);
	const char *name = order->name.len ? order->name.text : address.text;
	AUTO(free) char *alternative = xasprintf("%s:%s", order->name.len ? "DNS" : "IP", name);

	return X509_set_version(leaf, X509_VERSION_3) && set_serial(leaf) &&
	       X509_set_issuer_name(leaf, X509_get_subject_name(ca)) && set_subject(leaf, name) &&
	       add_extension(leaf, ca, NID_basic_constraints, "critical,CA:FALSE") &&
	       add_extension(leaf, ca, NID_key_usage, "critical,digitalSignature") &&
	       add_extension(leaf, ca, NID_ext_key_usage, "serverAuth") &&
	       add_extension(leaf, ca, NID_subject_alt_name, alternative) &&
	       add_extension(leaf, ca, NID_subject_key_identifier, "hash") &&
	       add_extension(leaf, ca, NID_authority_key_identifier, "keyid,issuer");
}

/* Returns the end of the leaf's validity, or 0 if the CA's own does not cover the present. */
static int64_t set_validity(X509 *leaf, const struct issuer *issuer, const struct leaf_order *order)
{
	int64_t from = order->now - ISSUER_BACKDATE_S, until = order->now + order->lifetime;

	from = MAX(from, seconds_of(X509_get0_notBefore(issuer->certs[0])));
	until = MIN(until, seconds_of(X509_get0_notAfter(issuer->certs[0])));
	if (from > order->now || until <= order->now)
		return 0;
	must(ASN1_TIME_set(X509_getm_notBefore(leaf), from));
	must(ASN1_TIME_set(X509_getm_notAfter(leaf), until));
	return until;
}

static bool sign(X509 *leaf, const struct issuer *issuer)
{
	AUTO(EVP_PKEY_free) EVP_PKEY *key = read_key(issuer);

	return key &&
	       X509_sign(leaf, key, EVP_PKEY_id(key) == EVP_PKEY_ED25519 ? NULL : EVP_sha256()) > 0;
}

static void add_to_chain(struct leaf_chain *chain, X509 *cert)
{
	uint8_t *der = NULL;
	int len = i2d_X509(cert, &der);

	chain->certs[chain->count++] = (ProtobufCBinaryData){ len, must(der) };
}

static const char *fill(X509 *leaf, const struct issuer *issuer, const struct leaf_order *order,
			int64_t *not_after)
{
	if (!issuer->n_certs)
		return "there is no usable CA";
	if (!set_public_key(leaf, order->public_key))
		return "the public key is not a point of P-256";
	*not_after = set_validity(leaf, issuer, order);
	if (!*not_after)
		return "the CA's certificate has expired or is not yet valid";
	if (!describe(leaf, issuer->certs[0], order) || !sign(leaf, issuer))
		return "the CA cannot sign it";
	return NULL;
}

const char *issuer_sign(const struct issuer *issuer, const struct leaf_order *order,
			struct leaf_chain *out)
{
	AUTO(X509_free) X509 *leaf = must(X509_new());

	*out = (struct leaf_chain){ 0 };
	const char *fault = fill(leaf, issuer, order, &out->not_after);

	ERR_clear_error();
	if (fault)
		return fault;
	add_to_chain(out, leaf);
	for (size_t i = 0; i < issuer->n_certs; i++)
		if (X509_check_issued(issuer->certs[i], issuer->certs[i]) != X509_V_OK)
			add_to_chain(out, issuer->certs[i]);
	return NULL;
}

void leaf_chain_free(struct leaf_chain *chain)
{
	for (size_t i = 0; i < chain->count; i++)
		OPENSSL_free(chain->certs[i].data);
	chain->count = 0;
}
