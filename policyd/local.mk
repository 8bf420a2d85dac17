pkglibexec_PROGRAMS += policyd/policyd
policyd_policyd_SOURCES = \
	policyd/audit.c policyd/audit.h \
	policyd/clients.c policyd/clients.h \
	policyd/fields.c policyd/fields.h \
	policyd/flow.c policyd/flow.h \
	policyd/grant.c policyd/grant.h \
	policyd/jail.c \
	policyd/leaves.c policyd/leaves.h \
	policyd/lookup.c policyd/lookup.h \
	policyd/main.c \
	policyd/origin.c policyd/origin.h \
	policyd/peers.c policyd/peers.h \
	policyd/pins.c policyd/pins.h \
	policyd/policyd.h \
	policyd/ports.c policyd/ports.h \
	policyd/record.c policyd/record.h \
	policyd/reports.c policyd/reports.h \
	policyd/site.c policyd/site.h \
	policyd/sockets.c policyd/sockets.h \
	policyd/stop.c policyd/stop.h \
	policyd/trail.c policyd/trail.h
policyd_policyd_LDADD = libpolicy.a $(COMMON_LIBS)

check_PROGRAMS += tests/unit/policyd
TESTS += tests/unit/policyd
tests_unit_policyd_SOURCES = tests/unit/policyd.c policyd/fields.c policyd/pins.c
tests_unit_policyd_LDADD = libunit.a $(COMMON_LIBS) $(JANSSON_LIBS) $(CHECK_LIBS)
