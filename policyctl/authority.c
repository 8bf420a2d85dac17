/* BoringSSL wipes whatever it frees, so a key is only ever held in memory that it allocated. */
#include "policyctl/authority.h"

#include <fcntl.h>
#include <openssl/ec_key.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <stdlib.h>

#include "common/sealed.h"
#include "policyctl/policyctl.h"

#define DAY_SECONDS (24L * 60 * 60)
#define BACKDATE_DAYS 7 /* a guest's clock may be behind */
#define LIFETIME_DAYS 3650

DEFINE_AUTO(BIO *, BIO_free)
DEFINE_AUTO(EVP_PKEY *, EVP_PKEY_free)
DEFINE_AUTO(X509 *, X509_free)
DEFINE_AUTO(X509_EXTENSION *, X509_EXTENSION_free)
DEFINE_AUTO(X509_NAME *, X509_NAME_free)

static void require(bool done)
{
	if (!done)
		die("cannot make a CA: %s",
		    ERR_reason_error_string(ERR_get_error()) ?: "no memory");
}

static struct reader contents(const BIO *memory)
{
	struct reader all = { 0 };

	require(BIO_mem_contents(memory, &all.data, &all.len));
	return all;
}

static struct authority export(X509 *cert, EVP_PKEY *key)
{
	AUTO(BIO_free) BIO *cert_pem = must(BIO_new(BIO_s_mem()));
	AUTO(BIO_free) BIO *key_pem = must(BIO_new(BIO_s_mem()));

	require(PEM_write_bio_X509(cert_pem, cert) &&
		PEM_write_bio_PrivateKey(key_pem, key, NULL, NULL, 0, NULL, NULL));
	struct authority authority = { .key_fd = sealed_create("CaKey", contents(key_pem)) };
	if (authority.key_fd < 0)
		die("cannot seal the CA's key: %s", strerror(-authority.key_fd));
	buf_add(&authority.cert, contents(cert_pem).data, contents(cert_pem).len);
	return authority;
}

static EVP_PKEY *generate_key(void)
{
	EC_KEY *pair = must(EC_KEY_new_by_curve_name(NID_X9_62_prime256v1));
	EVP_PKEY *key = must(EVP_PKEY_new());

	require(EC_KEY_generate_key(pair) && EVP_PKEY_assign_EC_KEY(key, pair));
	return key;
}

/* The serial is in the name too: trust stores look a CA up by its name, and may hold several. */
static void set_identity(X509 *cert, const char *label)
{
	AUTO(X509_NAME_free) X509_NAME *name = must(X509_NAME_new());
	uint64_t serial;

	random_bytes(&serial, sizeof(serial));
	serial |= 1;
	AUTO(free) char *common = xasprintf("Postern CA %.40s %08x", label, (unsigned)serial);
	require(ASN1_INTEGER_set_uint64(X509_get_serialNumber(cert), serial) &&
		X509_NAME_add_entry_by_NID(name, NID_commonName, MBSTRING_UTF8,
					   (const uint8_t *)common, -1, -1, 0) &&
		X509_set_subject_name(cert, name) && X509_set_issuer_name(cert, name));
}

static void add_extension(X509 *cert, int nid, const char *value)
{
	X509V3_CTX context = { 0 };

	X509V3_set_ctx(&context, cert, cert, NULL, NULL, 0);
	AUTO(X509_EXTENSION_free)
	X509_EXTENSION *extension = X509V3_EXT_nconf_nid(NULL, &context, nid, value);
	require(extension && X509_add_ext(cert, extension, -1));
}

struct authority authority_create(const char *label)
{
	AUTO(EVP_PKEY_free) EVP_PKEY *key = generate_key();
	AUTO(X509_free) X509 *cert = must(X509_new());

	set_identity(cert, label);
	require(X509_set_version(cert, X509_VERSION_3) && X509_set_pubkey(cert, key) &&
		X509_gmtime_adj(X509_getm_notBefore(cert), -BACKDATE_DAYS * DAY_SECONDS) &&
		X509_gmtime_adj(X509_getm_notAfter(cert), LIFETIME_DAYS * DAY_SECONDS));
	add_extension(cert, NID_basic_constraints, "critical,CA:TRUE,pathlen:0");
	add_extension(cert, NID_key_usage, "critical,keyCertSign,cRLSign");
	add_extension(cert, NID_subject_key_identifier, "hash");
	require(X509_sign(cert, key, EVP_sha256()));
	return export(cert, key);
}

/* Not a FILE, whose buffer would keep a copy. */
static BIO *open_pem(const char *path)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		usage_error("tls.intercept_ca: %s: %m", path);
	return must(BIO_new_fd(fd, BIO_CLOSE));
}

struct authority authority_load(const char *cert_path, const char *key_path)
{
	AUTO(BIO_free) BIO *cert_pem = open_pem(cert_path);
	AUTO(BIO_free) BIO *key_pem = open_pem(key_path);
	AUTO(X509_free) X509 *cert = PEM_read_bio_X509(cert_pem, NULL, NULL, NULL);
	AUTO(EVP_PKEY_free) EVP_PKEY *key = PEM_read_bio_PrivateKey(key_pem, NULL, NULL, NULL);

	if (!cert || !X509_check_ca(cert))
		usage_error("tls.intercept_ca: %s holds no CA certificate as PEM; "
			    "policyctl ca --create DIR makes one",
			    cert_path);
	if (X509_cmp_current_time(X509_get0_notBefore(cert)) > 0 ||
	    X509_cmp_current_time(X509_get0_notAfter(cert)) < 0)
		usage_error("tls.intercept_ca: %s has expired or is not valid yet", cert_path);
	if (!key)
		usage_error("tls.intercept_ca: %s holds no unencrypted key as PEM", key_path);
	if (!X509_check_private_key(cert, key))
		usage_error("tls.intercept_ca: %s is not the key of %s", key_path, cert_path);
	return export(cert, key);
}
