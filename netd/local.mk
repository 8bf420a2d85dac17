# The pure parts, which the unit tests link too.
noinst_LIBRARIES += libnetd.a
libnetd_a_SOURCES = \
	netd/fragment.c netd/fragment.h \
	netd/framing.c netd/framing.h \
	netd/limiter.c netd/limiter.h \
	netd/outbox.c netd/outbox.h \
	netd/pace.c netd/pace.h \
	netd/packet.c netd/packet.h

pkglibexec_PROGRAMS += netd/netd
netd_netd_SOURCES = \
	netd/counts.c netd/counts.h \
	netd/datagram.c netd/datagram.h \
	netd/dhcp.c netd/dhcp.h \
	netd/dns.c netd/dns.h \
	netd/flow.c netd/flow.h \
	netd/input.c netd/input.h \
	netd/jail.c \
	netd/link.c netd/link.h \
	netd/main.c \
	netd/neighbour.c netd/neighbour.h \
	netd/netd.h \
	netd/origin.c netd/origin.h \
	netd/output.c netd/output.h \
	netd/overrides.c netd/overrides.h \
	netd/relay.c netd/relay.h \
	netd/stack.c netd/stack.h \
	netd/tcp.c netd/tcp.h \
	netd/window.c netd/window.h \
	netd/wire.c netd/wire.h
netd_netd_LDADD = libnetd.a $(SLIRP_LIBS) $(COMMON_LIBS)

netd_tests = tests/unit/net_fragment tests/unit/net_framing tests/unit/net_limiter \
	tests/unit/net_outbox tests/unit/net_pace tests/unit/net_packet tests/unit/net_stack
check_PROGRAMS += $(netd_tests)
TESTS += $(netd_tests)
NETD_TEST_LIBS = libunit.a libnetd.a $(COMMON_LIBS) $(CHECK_LIBS)
tests_unit_net_fragment_LDADD = $(NETD_TEST_LIBS)
tests_unit_net_framing_LDADD = $(NETD_TEST_LIBS)
tests_unit_net_limiter_LDADD = $(NETD_TEST_LIBS)
tests_unit_net_outbox_LDADD = $(NETD_TEST_LIBS)
tests_unit_net_pace_LDADD = $(NETD_TEST_LIBS)
tests_unit_net_packet_LDADD = $(NETD_TEST_LIBS)
tests_unit_net_stack_SOURCES = tests/unit/net_stack.c netd/overrides.c netd/stack.c
tests_unit_net_stack_LDADD = $(NETD_TEST_LIBS) $(SLIRP_LIBS)
