/* The TLS of a wire, from memory to memory. Distrusts the peer. */
#include "common/http/wire_tls.h"

#include <openssl/err.h>
#include <stdio.h>

static uint8_t opened[READ_MAX + 2 * RECORD_MAX];

/* The peer learns more from the alert than it would from a reset. */
static void fail_tls(struct wire *wire)
{
	const struct wire_ops *ops = wire->ops;
	char why[128];

	snprintf(why, sizeof(why), "TLS failed: %s",
		 ERR_reason_error_string(ERR_get_error()) ?: "the connection closed");
	ERR_clear_error();
	if (wire->secured || !wire->out.len) {
		wire_fail(wire, why);
		return;
	}
	wire_finish(wire);
	ops->failed(wire->arg, why);
}

static void shake_hands(struct wire *wire)
{
	int result = SSL_do_handshake(wire->ssl);

	if (result == 1) {
		wire->secured = true;
		if (wire->ops->secured)
			wire->ops->secured(wire->arg);
	} else if (SSL_get_error(wire->ssl, result) != SSL_ERROR_WANT_READ) {
		fail_tls(wire);
	}
}

/* Returns SSL_get_error's word for why it stopped. */
static int open_records(struct wire *wire, size_t *len)
{
	while (*len + RECORD_MAX <= sizeof(opened)) {
		int got = SSL_read(wire->ssl, opened + *len, RECORD_MAX);

		if (got <= 0)
			return SSL_get_error(wire->ssl, got);
		*len += got;
		/* Asking once more would make BoringSSL allocate and wipe a buffer for nothing. */
		if (!wire->sealed.len && !SSL_has_pending(wire->ssl))
			return SSL_ERROR_WANT_READ;
	}
	return SSL_ERROR_NONE;
}

void wire_take_sealed(struct wire *wire, struct reader bytes)
{
	int error = SSL_ERROR_NONE;

	wire->sealed = bytes;
	if (!wire->secured)
		shake_hands(wire);
	while (wire->secured && wire->ops && error == SSL_ERROR_NONE) {
		size_t len = 0;

		error = open_records(wire, &len);
		wire->eof = error == SSL_ERROR_ZERO_RETURN;
		if (len || wire->eof)
			wire_offer(wire, reader_of(opened, len));
		if (wire->ops && (error == SSL_ERROR_SSL || error == SSL_ERROR_SYSCALL))
			fail_tls(wire);
	}
	wire->sealed = reader_of(NULL, 0);
}

static void seal(struct wire *wire, struct reader bytes)
{
	if (bytes.len && SSL_write(wire->ssl, bytes.data, bytes.len) <= 0) {
		ERR_clear_error();
		wire->write_error = EPROTO;
	}
}

void wire_seal_queued(struct wire *wire)
{
	seal(wire, buf_reader(&wire->unsealed));
	buf_consume(&wire->unsealed, wire->unsealed.len);
}

void wire_write(struct wire *wire, struct reader bytes)
{
	struct buf *queue = wire_queue(wire);

	/* Whole records are sealed from where they lie; only the ragged ends are copied. */
	if (wire->ssl && queue->len + bytes.len >= RECORD_MAX) {
		struct reader filling = reader_take(&bytes, -queue->len % RECORD_MAX);

		buf_reserve(&wire->out, queue->len + filling.len + bytes.len + bytes.len / 256);
		buf_add(queue, filling.data, filling.len);
		wire_seal_queued(wire);
		seal(wire, reader_take(&bytes, bytes.len - bytes.len % RECORD_MAX));
	}
	buf_add(queue, bytes.data, bytes.len);
}

void wire_probe(struct wire *wire)
{
	if (!wire->secured || wire->probed || wire->closing ||
	    SSL_version(wire->ssl) < TLS1_3_VERSION)
		return;
	wire->probed = true;
	if (SSL_key_update(wire->ssl, SSL_KEY_UPDATE_NOT_REQUESTED))
		SSL_write(wire->ssl, "", 0);
	ERR_clear_error();
}

static int read_for_tls(BIO *bio, char *out, int len)
{
	struct wire *wire = BIO_get_data(bio);
	size_t part = MIN((size_t)len, wire->sealed.len);

	BIO_clear_retry_flags(bio);
	if (!part) {
		BIO_set_retry_read(bio);
		return -1;
	}
	reader_copy(&wire->sealed, out, part);
	return part;
}

static int write_for_tls(BIO *bio, const char *data, int len)
{
	struct wire *wire = BIO_get_data(bio);

	buf_add(&wire->out, data, len);
	wire_wake(wire);
	return len;
}

static long control_for_tls(UNUSED BIO *bio, int command, UNUSED long number, UNUSED void *pointer)
{
	return command == BIO_CTRL_FLUSH;
}

void wire_start_tls(struct wire *wire, SSL *ssl)
{
	static BIO_METHOD *method;

	if (!method) {
		method = must(BIO_meth_new(BIO_TYPE_SOURCE_SINK, "wire"));
		BIO_meth_set_read(method, read_for_tls);
		BIO_meth_set_write(method, write_for_tls);
		BIO_meth_set_ctrl(method, control_for_tls);
	}
	BIO *bio = must(BIO_new(method));
	BIO_set_data(bio, wire);
	BIO_set_init(bio, 1);
	SSL_set_bio(ssl, bio, bio);
	wire->ssl = ssl;
	wire->replay_sealed = true;
	wire_wake(wire);
}
