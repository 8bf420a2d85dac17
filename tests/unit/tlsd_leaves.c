/* When a cached leaf is used, renewed or forgotten. */
#include <openssl/ec_key.h>
#include <openssl/x509.h>

#include "tests/unit/unit.h"
#include "tlsd/leaves.h"

#define HOUR 3600
#define NOON 1800000000

static struct leaves leaves;

static bool was_made(SSL *ssl)
{
	SSL_free(ssl);
	return ssl;
}

/* Offers a certificate for `key` that is good for a day. */
static bool add(const char *subject, EVP_PKEY *key)
{
	X509 *certificate = X509_new();
	ProtobufCBinaryData der = { 0 };
	Leaf leaf = LEAF__INIT;

	X509_gmtime_adj(X509_getm_notBefore(certificate), 0);
	X509_gmtime_adj(X509_getm_notAfter(certificate), 0);
	X509_set_pubkey(certificate, key);
	X509_sign(certificate, key, EVP_sha256());
	der.len = i2d_X509(certificate, &der.data);
	leaf.chain = &der;
	leaf.n_chain = 1;
	leaf.not_after = NOON + 24 * HOUR;
	bool made = was_made(leaves_add(&leaves, subject, &leaf, NOON));
	OPENSSL_free(der.data);
	X509_free(certificate);
	return made;
}

static bool cached(const char *subject, int64_t now)
{
	return was_made(leaves_use(&leaves, subject, now));
}

static void set_up(size_t capacity)
{
	leaves_configure(&leaves, capacity, 24);
	leaves_public_key(&leaves);
	ck_assert(add("a", leaves.key));
}

START_TEST(a_leaf_is_renewed_by_the_wall_clock_long_before_it_expires)
{
	set_up(10);
	ck_assert(cached("a", NOON + 11 * HOUR));
	ck_assert(!cached("a", NOON + 13 * HOUR));
	ck_assert(!cached("a", NOON + 7 * 24 * HOUR));
	ck_assert(!cached("a", NOON - HOUR));
}

START_TEST(a_full_cache_forgets_the_least_recently_used)
{
	set_up(2);
	ck_assert(add("b", leaves.key) && cached("a", NOON) && add("c", leaves.key));
	ck_assert(cached("a", NOON) && !cached("b", NOON) && cached("c", NOON));
}

START_TEST(without_a_cache_each_leaf_serves_once)
{
	set_up(0);
	ck_assert(!cached("a", NOON));
}

START_TEST(only_new_cache_settings_empty_the_cache)
{
	set_up(10);
	leaves_configure(&leaves, 10, 24);
	ck_assert(cached("a", NOON));
	leaves_configure(&leaves, 10, 1);
	ck_assert(!cached("a", NOON));
}

START_TEST(a_leaf_for_another_key_is_refused)
{
	static struct leaves others;

	set_up(10);
	leaves_public_key(&others);
	ck_assert(!add("b", others.key) && !cached("b", NOON));
}

void unit_add_tests(TCase *tests)
{
	tcase_add_test(tests, a_leaf_is_renewed_by_the_wall_clock_long_before_it_expires);
	tcase_add_test(tests, a_full_cache_forgets_the_least_recently_used);
	tcase_add_test(tests, without_a_cache_each_leaf_serves_once);
	tcase_add_test(tests, only_new_cache_settings_empty_the_cache);
	tcase_add_test(tests, a_leaf_for_another_key_is_refused);
}
