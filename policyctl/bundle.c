/*
 * Certificates are moved about as text and never parsed: parsing the host's roots would cost more
 * than all the rest of starting a sandbox.
 */
#include "policyctl/bundle.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/base64.h>
#include <openssl/sha.h>
#include <stdlib.h>

#define PEM_BEGIN "-----BEGIN CERTIFICATE-----"
#define PEM_END "-----END CERTIFICATE-----"
#define PEM_WIDTH 64
#define BASE64 "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/="
#define BLANKS " \t\r\n"
#define HOST_ROOTS_MAX (16 << 20)

#define JKS_MAGIC 0xfeedfeed
#define JKS_VERSION 2
#define JKS_TRUSTED_CERT 2
/* The password as UTF-16, then the format's fixed salt. */
#define JKS_DIGEST_PREFIX "\0c\0h\0a\0n\0g\0e\0i\0tMighty Aphrodite"

const char *const bundle_variables[] = {
	"SSL_CERT_FILE",
	"REQUESTS_CA_BUNDLE",
	"CURL_CA_BUNDLE",
	"GIT_SSL_CAINFO",
	"CARGO_HTTP_CAINFO",
	"NODE_EXTRA_CA_CERTS",
	"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
	"AWS_CA_BUNDLE",
	NULL,
};

void bundle_free(struct bundle *bundle)
{
	table_clear(&bundle->seen);
	arena_free(&bundle->arena);
	free(bundle->certs);
}

static void add_cert(struct bundle *bundle, struct reader base64)
{
	if (!base64.len || table_find(&bundle->seen, base64.data, base64.len))
		return;
	const char *copy = arena_copy(&bundle->arena, base64);
	table_add(&bundle->seen, arena_alloc(&bundle->arena, sizeof(struct table_node)), copy,
		  base64.len);
	bundle->certs = xreallocarray(bundle->certs, bundle->count + 1, sizeof(*bundle->certs));
	bundle->certs[bundle->count++] = reader_of(copy, base64.len);
}

void bundle_add(struct bundle *bundle, struct reader pem)
{
	AUTO_ARENA struct arena scratch = { 0 };
	AUTO_BUF struct buf base64 = { 0 };
	const char *at = arena_copy(&scratch, pem);

	while ((at = strstr(at, PEM_BEGIN))) {
		size_t len = 0;

		at += strlen(PEM_BEGIN);
		do {
			at += len + strspn(at + len, BLANKS);
			len = strspn(at, BASE64);
			buf_add(&base64, at, len);
		} while (len);
		if (strncmp(at, PEM_END, strlen(PEM_END)) == 0)
			add_cert(bundle, buf_reader(&base64));
		buf_consume(&base64, base64.len);
	}
}

static void add_host_roots(struct bundle *bundle)
{
	AUTO_BUF struct buf pem = { 0 };
	AUTO_FD int fd = open(SYSTEM_CA_BUNDLE, O_RDONLY | O_CLOEXEC);
	int err = fd < 0 ? -errno : buf_read_all(&pem, fd, HOST_ROOTS_MAX);

	if (err && err != -ENOENT)
		die("%s: %s", SYSTEM_CA_BUNDLE, strerror(-err));
	bundle_add(bundle, buf_reader(&pem));
}

void bundle_add_sandbox(struct bundle *bundle, const Sandbox *sandbox, const Policy *policy,
			bool host_roots)
{
	ProtobufCBinaryData upstream = policy->tls->upstream_roots;

	bundle_add(bundle, reader_of(sandbox->ca_cert.data, sandbox->ca_cert.len));
	bundle_add(bundle, reader_of(upstream.data, upstream.len));
	if (host_roots)
		add_host_roots(bundle);
}

void bundle_write_cert(struct reader cert, struct buf *out)
{
	buf_add_text(out, PEM_BEGIN "\n");
	while (cert.len) {
		struct reader line = reader_take(&cert, MIN(cert.len, PEM_WIDTH));

		buf_add(out, line.data, line.len);
		buf_add_text(out, "\n");
	}
	buf_add_text(out, PEM_END "\n");
}

void bundle_write_pem(const struct bundle *bundle, struct buf *out)
{
	for (size_t i = 0; i < bundle->count; i++)
		bundle_write_cert(bundle->certs[i], out);
}

static void add_jks_text(struct buf *out, const char *text)
{
	buf_add_uint(out, strlen(text), 2);
	buf_add_text(out, text);
}

static bool add_jks_entry(struct buf *out, size_t number, struct reader base64)
{
	AUTO(free) char *alias = xasprintf("postern-%zu", number);
	AUTO(free) uint8_t *der = xmalloc(base64.len);
	uint64_t created = 0;
	size_t len;

	if (!EVP_DecodeBase64(der, &len, base64.len, base64.data, base64.len))
		return false;
	buf_add_uint(out, JKS_TRUSTED_CERT, 4);
	add_jks_text(out, alias);
	buf_add(out, &created, sizeof(created));
	add_jks_text(out, "X.509");
	buf_add_uint(out, len, 4);
	buf_add(out, der, len);
	return true;
}

void bundle_write_jks(const struct bundle *bundle, struct buf *out)
{
	AUTO_BUF struct buf entries = { 0 };
	uint8_t digest[SHA_DIGEST_LENGTH];
	size_t start = out->len;
	size_t count = 0;
	SHA_CTX hash;

	for (size_t i = 0; i < bundle->count; i++)
		count += add_jks_entry(&entries, i, bundle->certs[i]);
	buf_add_uint(out, JKS_MAGIC, 4);
	buf_add_uint(out, JKS_VERSION, 4);
	buf_add_uint(out, count, 4);
	buf_add(out, entries.data, entries.len);
	SHA1_Init(&hash);
	SHA1_Update(&hash, JKS_DIGEST_PREFIX, sizeof(JKS_DIGEST_PREFIX) - 1);
	SHA1_Update(&hash, out->data + start, out->len - start);
	SHA1_Final(digest, &hash);
	buf_add(out, digest, sizeof(digest));
}
