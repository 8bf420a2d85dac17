AC_PREREQ([2.71])
AC_INIT([Postern], [0.1.0], [], [postern])
AC_CONFIG_SRCDIR([common/ipc/ipc.c])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Werror -Wno-portability])
AM_SILENT_RULES([yes])

dnl A request passes through hundreds of small functions in dozens of files.
dnl These are GCC's flags, and the fuzz targets rename symbols in the objects' plain code.
AS_IF([test -z "$CC"], [: ${CFLAGS="-g -O2 -flto=auto -ffat-lto-objects"}])
AC_PROG_CC
AC_USE_SYSTEM_EXTENSIONS
AC_SYS_LARGEFILE
AM_PROG_AR
AC_PROG_RANLIB

AC_PATH_PROG([PROTOC_C], [protoc-c])
AS_IF([test -z "$PROTOC_C"], [AC_MSG_ERROR([protoc-c is missing; run ./dev deps])])

PKG_CHECK_MODULES([CHECK], [check])
PKG_CHECK_MODULES([EVENT], [libevent_core >= 2.1])
PKG_CHECK_MODULES([JANSSON], [jansson >= 2.14])
PKG_CHECK_MODULES([NGHTTP2], [libnghttp2 >= 1.52])
PKG_CHECK_MODULES([PROTOBUF], [libprotobuf-c >= 1.4])
PKG_CHECK_MODULES([SECCOMP], [libseccomp >= 2.5])
PKG_CHECK_MODULES([SLIRP], [slirp >= 4.7])
PKG_CHECK_MODULES([ZLIB], [zlib])

dnl libunbound.pc requires the development files of its private dependencies.
AC_CHECK_LIB([unbound], [ub_ctx_create_event], [AC_SUBST([UNBOUND_LIBS], [-lunbound])],
	[AC_MSG_ERROR([libunbound with its event interface is missing; run ./dev deps])])

dnl An older one refuses max-query-restarts, and dnsd would exit at its first lookup.
AC_COMPILE_IFELSE([AC_LANG_SOURCE([[#include <unbound.h>
	_Static_assert(UNBOUND_VERSION_MAJOR * 10000 + UNBOUND_VERSION_MINOR * 100 +
		UNBOUND_VERSION_MICRO >= 11701, "");]])],
	[], [AC_MSG_ERROR([libunbound 1.17.1 or later is needed])])

dnl Debian 12 ships llhttp as sources only.
PKG_CHECK_MODULES([LLHTTP], [libllhttp >= 9], [llhttp_sources=], [
	llhttp_sources=/usr/share/llhttp
	LLHTTP_CFLAGS="-isystem /usr/share/include/llhttp -DLLHTTP_STRICT_MODE=1"
	AS_IF([test ! -f $llhttp_sources/llhttp.c],
		[AC_MSG_ERROR([llhttp is missing; run ./dev deps])])])
AC_SUBST([llhttp_sources])
AM_CONDITIONAL([LLHTTP_FROM_SOURCE], [test -n "$llhttp_sources"])

AC_ARG_WITH([boringssl],
	[AS_HELP_STRING([--with-boringssl=DIR],
		[use the BoringSSL in DIR/include and DIR/lib instead of Debian's])],
	[boringssl_include=$withval/include boringssl_lib=$withval/lib
	 dnl It is written in C++, and by default built as archives, which do not say so.
	 AS_IF([test ! -e "$boringssl_lib/libcrypto.so"], [boringssl_needs="-lstdc++ -pthread"])],
	[boringssl_include=/usr/include/android
	 boringssl_lib=/usr/lib/$($CC -print-multiarch)/android])
AC_SUBST([SSL_CFLAGS], ["-isystem $boringssl_include"])
AC_SUBST([CRYPTO_LIBS], ["-L$boringssl_lib -Wl,-rpath,$boringssl_lib -lcrypto $boringssl_needs"])
AC_SUBST([SSL_LIBS], ["-L$boringssl_lib -lssl $CRYPTO_LIBS"])
saved_CPPFLAGS=$CPPFLAGS
CPPFLAGS="$SSL_CFLAGS $CPPFLAGS"
AC_CHECK_DECL([OPENSSL_IS_BORINGSSL], [],
	[AC_MSG_ERROR([no BoringSSL in $boringssl_include; run ./dev deps or give --with-boringssl])],
	[[#include <openssl/ssl.h>]])
CPPFLAGS=$saved_CPPFLAGS

AC_ARG_WITH([ca-bundle],
	[AS_HELP_STRING([--with-ca-bundle=FILE],
		[the system's roots @<:@/etc/ssl/certs/ca-certificates.crt@:>@])],
	[], [with_ca_bundle=/etc/ssl/certs/ca-certificates.crt])
AC_DEFINE_UNQUOTED([SYSTEM_CA_BUNDLE], ["$with_ca_bundle"], [The system's root certificates.])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [make compiler warnings fatal])])
AS_IF([test "$enable_werror" = yes], [AC_SUBST([WERROR], [-Werror])])

AC_ARG_ENABLE([sanitizers],
	[AS_HELP_STRING([--enable-sanitizers],
		[for ./dev fuzz and ./dev sanitize, with clang; such a build cannot be installed])])
AS_IF([test "$enable_sanitizers" = yes],
	[CFLAGS="-O1 -g1 -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all"])
AM_CONDITIONAL([SANITIZED], [test "$enable_sanitizers" = yes])

AS_CASE([$($CC -dumpmachine)],
	[x86_64-*], [CFI_CFLAGS=-fcf-protection],
	[aarch64-*], [CFI_CFLAGS=-mbranch-protection=standard])
AC_SUBST([CFI_CFLAGS])

dnl GCC clears small structures with "rep stos", which is slower to start than memset is to finish.
AC_COMPILE_IFELSE([AC_LANG_SOURCE([[
#if !defined(__x86_64__) || defined(__clang__)
#error
#endif
]])], [AC_SUBST([TUNING_CFLAGS], [-mstringop-strategy=libcall])])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
