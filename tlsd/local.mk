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
