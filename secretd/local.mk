include common/secret/local.mk

noinst_LIBRARIES += libsecretd.a
libsecretd_a_SOURCES = \
	secretd/coding.c secretd/coding.h \
	secretd/edit.c secretd/edit.h \
	secretd/forward.c secretd/forward.h \
	secretd/issuer.c secretd/issuer.h \
	secretd/keyring.c secretd/keyring.h \
	secretd/lease.c secretd/lease.h \
	secretd/locked.c secretd/locked.h \
	secretd/messages.c secretd/messages.h \
	secretd/range.c secretd/range.h \
	secretd/reply.c secretd/reply.h \
	secretd/request.c secretd/request.h \
	secretd/scrub.c secretd/scrub.h \
	secretd/substitute.c secretd/substitute.h
SECRETD_LIBS = libsecretd.a libsecret.a $(HTTP_LIBS) $(ZLIB_LIBS) libpolicy.a $(COMMON_LIBS)

pkglibexec_PROGRAMS += secretd/secretd
secretd_secretd_SOURCES = secretd/jail.c secretd/jail.h secretd/main.c
secretd_secretd_LDADD = $(SECRETD_LIBS)

secretd_tests = tests/unit/http_link tests/unit/secret_guard tests/unit/secretd_scrub
check_PROGRAMS += $(secretd_tests)
TESTS += $(secretd_tests)
EXTRA_DIST += tests/unit/secret_random.h
tests_unit_http_link_SOURCES = tests/unit/http_link.c
tests_unit_http_link_LDADD = libunit.a $(SECRETD_LIBS) $(CHECK_LIBS)
tests_unit_secret_guard_SOURCES = tests/unit/secret_guard.c
tests_unit_secret_guard_LDADD = libunit.a $(SECRETD_LIBS) $(CHECK_LIBS)
tests_unit_secretd_scrub_SOURCES = tests/unit/secretd_scrub.c
tests_unit_secretd_scrub_LDADD = libunit.a $(SECRETD_LIBS) $(CHECK_LIBS)
