# The pure parts, which the unit tests link too.
noinst_LIBRARIES += libdns.a
libdns_a_SOURCES = \
	dnsd/answer.c dnsd/answer.h \
	dnsd/cache.c dnsd/cache.h \
	dnsd/query.c dnsd/query.h
DNS_LIBS = libdns.a -lresolv

pkglibexec_PROGRAMS += dnsd/dnsd
dnsd_dnsd_SOURCES = \
	dnsd/dial.c dnsd/dial.h \
	dnsd/dnsd.h \
	dnsd/forward.c dnsd/forward.h \
	dnsd/jail.c \
	dnsd/lookup.c dnsd/lookup.h \
	dnsd/main.c \
	dnsd/overrides.c \
	dnsd/report.c dnsd/report.h \
	dnsd/resolver.c dnsd/resolver.h \
	dnsd/stream.c dnsd/stream.h
dnsd_dnsd_LDADD = $(DNS_LIBS) $(COMMON_LIBS) $(UNBOUND_LIBS)

dns_tests = tests/unit/dns_answer tests/unit/dns_cache tests/unit/dns_query
check_PROGRAMS += $(dns_tests)
TESTS += $(dns_tests)
DNS_TEST_LIBS = libunit.a $(DNS_LIBS) $(COMMON_LIBS) $(CHECK_LIBS)
tests_unit_dns_answer_SOURCES = tests/unit/dns_answer.c tests/unit/dns_wire.h
tests_unit_dns_answer_LDADD = $(DNS_TEST_LIBS)
tests_unit_dns_cache_LDADD = $(DNS_TEST_LIBS)
tests_unit_dns_query_LDADD = $(DNS_TEST_LIBS)
