noinst_LIBRARIES += libtlsd.a
libtlsd_a_SOURCES = \
	tlsd/flow.c \
	tlsd/gate.c tlsd/gate.h \
	tlsd/leaves.c tlsd/leaves.h \
	tlsd/pipe.c \
	tlsd/request.c \
	tlsd/sniff.c tlsd/sniff.h \
	tlsd/tlsd.h
TLSD_LIBS = libtlsd.a libsecret.a $(HTTP_LIBS) libpolicy.a $(COMMON_LIBS)

pkglibexec_PROGRAMS += tlsd/tlsd
tlsd_tlsd_SOURCES = tlsd/jail.c tlsd/main.c
tlsd_tlsd_LDADD = $(TLSD_LIBS)

tlsd_tests = \
	tests/unit/http_codecs tests/unit/http_h1 tests/unit/tlsd_leaves tests/unit/tlsd_sniff
check_PROGRAMS += $(tlsd_tests)
TESTS += $(tlsd_tests)
TLSD_TEST_LIBS = libunit.a $(TLSD_LIBS) $(CHECK_LIBS)
tests_unit_http_codecs_LDADD = $(TLSD_TEST_LIBS)
tests_unit_http_h1_LDADD = $(TLSD_TEST_LIBS)
tests_unit_tlsd_leaves_LDADD = $(TLSD_TEST_LIBS)
tests_unit_tlsd_sniff_LDADD = $(TLSD_TEST_LIBS)
