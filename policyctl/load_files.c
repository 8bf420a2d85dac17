/*
 * What a document names on this host: CA files and nameservers. A tenant may name any file, so
 * nothing but its certificates is kept.
 */
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/document/shape.h"
#include "policyctl/loader.h"

#define CA_FILE_MAX (1 << 20)

struct reader private_read(struct document *doc, const char *place, const char *path, size_t max)
{
	/* cppcheck-suppress invalidFunctionArg ; it does not know MAP_ANONYMOUS */
	uint8_t *data =
		mmap(NULL, max + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
	ssize_t got = fd < 0 ? -1 : 1;
	size_t len = 0;
	struct stat status;

	must(data == MAP_FAILED ? NULL : data);
	while (got > 0 && len <= max && (got = read(fd, data + len, max + 1 - len)) > 0)
		len += got;
	if (got < 0) {
		const char *why = strerror(errno);

		document_fail(doc, "%s: cannot read %s: %s", place, document_quote(doc, path), why);
	} else if (len > max) {
		document_within(doc, path, "bytes",
				fstat(fd, &status) ? len : MAX(len, (size_t)status.st_size), max);
	}
	return reader_of(data, doc->error ? 0 : len);
}

void private_free(struct reader content, size_t max)
{
	munmap((void *)content.data, max + 1);
}

/* NULL if there is none, or a broken one. */
static json_t *certificates_of(struct reader pem)
{
	BIO *in = must(BIO_new_mem_buf(pem.data, pem.len)), *out = must(BIO_new(BIO_s_mem()));
	const uint8_t *text;
	size_t len;

	for (X509 *cert; (cert = PEM_read_bio_X509(in, NULL, NULL, "")); X509_free(cert))
		PEM_write_bio_X509(out, cert);
	bool whole = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
	ERR_clear_error();
	BIO_mem_contents(out, &text, &len);
	json_t *json = whole && len ? json_stringn((const char *)text, len) : NULL;
	BIO_free(in);
	BIO_free(out);
	return json;
}

static void embed_certificates(const struct cursor *at, json_t *value)
{
	const char *text = json_string_value(value);
	json_auto_t *pem = NULL;

	if (is_pem(text)) {
		pem = certificates_of(reader_of_text(text));
	} else {
		struct reader content = private_read(at->doc, at->place, text, CA_FILE_MAX);

		pem = certificates_of(content);
		private_free(content, CA_FILE_MAX);
	}
	if (pem)
		json_string_set(value, json_string_value(pem));
	else
		document_fail(at->doc, "%s: %s is not a set of certificates in PEM", at->place,
			      is_pem(text) ? "this" : document_quote(at->doc, text));
}

static void make_absolute(struct document *doc, const char *key)
{
	struct cursor at = document_find(doc, key);
	const char *path = json_string_value(at.value);

	if (!path || *path == '/')
		return;
	AUTO(free) char *absolute = realpath(path, NULL);
	if (!absolute || json_string_set(at.value, absolute))
		document_fail(doc, "%s: cannot find %s", at.place, document_quote(doc, path));
}

void embed_files(struct loader *loader)
{
	struct document *doc = loader->doc;

	DOCUMENT_FOREACH(at, doc, "tls.upstream_ca_cert")
	embed_certificates(&at, at.value);
	DOCUMENT_FOREACH(at, doc, "tls.scoped_upstream_ca_cert")
	embed_certificates(&at, json_at(at.value, "path"));
	make_absolute(doc, "tls.intercept_ca.cert_path");
	make_absolute(doc, "tls.intercept_ca.key_path");
}

static void resolve_nameserver(const struct cursor *at)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_DGRAM };
	struct addrinfo *found;
	struct endpoint server;
	struct hostname name;
	uint16_t port;

	if (!nameserver_name(json_string_value(at->value), &name, &port))
		return;
	int err = getaddrinfo(name.text, NULL, &hints, &found);
	if (err) {
		document_fail(at->doc, "%s: cannot resolve %s: %s; give its address", at->place,
			      name.text, gai_strerror(err));
		return;
	}
	endpoint_from_sockaddr(found->ai_addr, &server);
	freeaddrinfo(found);
	server.port = port;
	json_string_set(at->value, endpoint_text(&server).text);
}

void resolve_nameservers(struct loader *loader)
{
	DOCUMENT_FOREACH(at, loader->doc, "dns.nameservers")
	resolve_nameserver(&at);
}
