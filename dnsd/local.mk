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
