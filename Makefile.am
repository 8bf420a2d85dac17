# One non-recursive build. Each folder's local.mk adds its own files.

AM_CPPFLAGS = -include config.h -I$(srcdir) -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=3 \
	-DBINDIR='"$(bindir)"' -DSBINDIR='"$(sbindir)"' -DPKGLIBEXECDIR='"$(pkglibexecdir)"' \
	-DSYSCONFDIR='"$(sysconfdir)"' \
	$(SSL_CFLAGS) $(LLHTTP_CFLAGS) $(CHECK_CFLAGS) $(EVENT_CFLAGS) $(JANSSON_CFLAGS) \
	$(NGHTTP2_CFLAGS) $(PROTOBUF_CFLAGS) $(SECCOMP_CFLAGS) $(SLIRP_CFLAGS) $(ZLIB_CFLAGS)
HARDENING_CFLAGS = -fPIE -fno-plt -fstack-protector-strong -fstack-clash-protection $(CFI_CFLAGS) \
	-fno-strict-aliasing -ffunction-sections -fdata-sections
AM_CFLAGS = -std=gnu11 -Wall -Wextra -Wshadow -Wformat=2 -Wvla -Wmissing-prototypes \
	-Wstrict-prototypes $(WERROR) $(HARDENING_CFLAGS) $(TUNING_CFLAGS)
AM_LDFLAGS = -pie -Wl,-z,relro,-z,now,-z,noexecstack,--as-needed,--gc-sections
ARFLAGS = cr
AM_DISTCHECK_CONFIGURE_FLAGS = --enable-werror

bin_PROGRAMS =
sbin_PROGRAMS =
pkglibexec_PROGRAMS =
check_PROGRAMS =
check_LIBRARIES =
noinst_LIBRARIES =
dist_man_MANS =
TESTS =
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST = .clang-format .clang-tidy LICENSE

# What every program links last.
COMMON_LIBS = libcommon.a libproto.a $(EVENT_LIBS) $(PROTOBUF_LIBS) $(SECCOMP_LIBS)

include proto/local.mk
include common/local.mk
include common/policy/local.mk
include common/http/local.mk
include netd/local.mk
include dnsd/local.mk
include tlsd/local.mk
include secretd/local.mk
include policyd/local.mk
include posternd/local.mk
include policyctl/local.mk
include tests/local.mk
include tests/fuzz/local.mk
include debian/local.mk

# A Check program links libunit.a, the code that it tests, $(COMMON_LIBS) and $(CHECK_LIBS).
check_LIBRARIES += libunit.a
libunit_a_SOURCES = tests/unit/main.c tests/unit/unit.h
