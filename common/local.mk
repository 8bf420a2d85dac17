noinst_LIBRARIES += libcommon.a
libcommon_a_SOURCES = \
	common/addr.c common/addr.h \
	common/adopt.c common/adopt.h \
	common/arena.c common/arena.h \
	common/budget.c common/budget.h \
	common/buf.c common/buf.h \
	common/daemon.c common/daemon.h \
	common/hostname.c common/hostname.h \
	common/ipc/answer.c common/ipc/answer.h \
	common/ipc/ipc.c common/ipc/ipc.h \
	common/ipc/trunk.c common/ipc/trunk.h \
	common/jail/jail.c common/jail/jail.h \
	common/jail/spawn.c \
	common/own_addrs.c common/own_addrs.h \
	common/process.c common/process.h \
	common/published.c common/published.h \
	common/reader.c common/reader.h \
	common/rundir.c common/rundir.h \
	common/sealed.c common/sealed.h \
	common/sort.c common/sort.h \
	common/table.c common/table.h \
	common/tally.c common/tally.h \
	common/timer.h \
	common/util.c common/util.h

check_PROGRAMS += tests/unit/common tests/unit/ipc tests/unit/trunk
TESTS += tests/unit/common tests/unit/ipc tests/unit/trunk
tests_unit_common_LDADD = libunit.a $(COMMON_LIBS) $(CHECK_LIBS)
tests_unit_ipc_LDADD = libunit.a $(COMMON_LIBS) $(CHECK_LIBS)
tests_unit_trunk_LDADD = libunit.a $(COMMON_LIBS) $(CHECK_LIBS)
