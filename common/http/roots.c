#include "common/http/roots.h"

#include <openssl/base64.h>
#include <openssl/bytestring.h>
#include <openssl/siphash.h>

#define PEM_BEGIN "-----BEGIN CERTIFICATE-----"
#define VERSION_TAG (CBS_ASN1_CONTEXT_SPECIFIC | CBS_ASN1_CONSTRUCTED | 0)

struct root {
	uint64_t subject; /* a hash: a collision only offers a root that is trusted anyway */
	struct reader base64;
};

static uint64_t hash_name(const uint8_t *der, size_t len)
{
	return SIPHASH_24((const uint64_t[2]){ 0 }, der, len);
}

static bool decode(struct reader base64, struct buf *der)
{
	EVP_ENCODE_CTX context;
	int len = 0, tail = 0;

	buf_consume(der, der->len);
	uint8_t *out = buf_reserve(der, base64.len);
	EVP_DecodeInit(&context);
	if (EVP_DecodeUpdate(&context, out, &len, base64.data, base64.len) < 0 ||
	    EVP_DecodeFinal(&context, out + len, &tail) < 0)
		return false;
	der->len = len + tail;
	return true;
}

static bool find_subject(const struct buf *der, CBS *subject)
{
	CBS all, certificate, signed_part;

	CBS_init(&all, der->data, der->len);
	return CBS_get_asn1(&all, &certificate, CBS_ASN1_SEQUENCE) &&
	       CBS_get_asn1(&certificate, &signed_part, CBS_ASN1_SEQUENCE) &&
	       CBS_get_optional_asn1(&signed_part, &all, NULL, VERSION_TAG) &&
	       CBS_get_asn1(&signed_part, NULL /* serial */, CBS_ASN1_INTEGER) &&
	       CBS_get_asn1(&signed_part, NULL /* algorithm */, CBS_ASN1_SEQUENCE) &&
	       CBS_get_asn1(&signed_part, NULL /* issuer */, CBS_ASN1_SEQUENCE) &&
	       CBS_get_asn1(&signed_part, NULL /* validity */, CBS_ASN1_SEQUENCE) &&
	       CBS_get_asn1_element(&signed_part, subject, CBS_ASN1_SEQUENCE);
}

/* Up to `mark`, which is skipped. Fails if there is none. */
static struct reader take_until(struct reader *text, const char *mark)
{
	const uint8_t *found = text->len ? memmem(text->data, text->len, mark, strlen(mark)) : NULL;
	struct reader part = reader_take(text, found ? (size_t)(found - text->data) : SIZE_MAX);

	reader_take(text, strlen(mark));
	return part;
}

static void make_index(struct roots *roots)
{
	AUTO_BUF struct buf der = { 0 };
	struct reader pem = roots->pem;

	while (!reader_failed(take_until(&pem, PEM_BEGIN))) {
		struct root root = { .base64 = take_until(&pem, "-") };
		CBS subject;

		if (!decode(root.base64, &der) || !find_subject(&der, &subject))
			continue;
		root.subject = hash_name(CBS_data(&subject), CBS_len(&subject));
		buf_add(&roots->index, &root, sizeof(root));
	}
	roots->indexed = true;
}

static void add_root(const struct root *root, X509_STORE *store)
{
	AUTO_BUF struct buf der = { 0 };

	decode(root->base64, &der);
	const uint8_t *next = der.data;
	X509 *certificate = d2i_X509(NULL, &next, der.len);
	if (certificate)
		X509_STORE_add_cert(store, certificate);
	X509_free(certificate);
}

void roots_offer(struct roots *roots, X509_NAME *subject, X509_STORE *store)
{
	const uint8_t *der;
	size_t len;

	if (!X509_NAME_get0_der(subject, &der, &len))
		return;
	if (!roots->indexed)
		make_index(roots);
	const struct root *all = (const struct root *)roots->index.data;
	uint64_t wanted = hash_name(der, len);
	for (size_t i = 0; i < roots->index.len / sizeof(*all); i++)
		if (all[i].subject == wanted)
			add_root(&all[i], store);
}

void roots_free(struct roots *roots)
{
	buf_free(&roots->index);
	*roots = (struct roots){ 0 };
}
