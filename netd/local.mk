pkglibexec_PROGRAMS += netd/netd
netd_netd_SOURCES = \
	netd/counts.c netd/counts.h \
	netd/datagram.c netd/datagram.h \
	netd/dhcp.c netd/dhcp.h \
	netd/dns.c netd/dns.h \
	netd/flow.c netd/flow.h \
	netd/fragment.c netd/fragment.h \
	netd/input.c netd/input.h \
	netd/jail.c \
	netd/limiter.c netd/limiter.h \
	netd/link.c netd/link.h \
	netd/main.c \
	netd/neighbour.c netd/neighbour.h \
	netd/netd.h \
	netd/origin.c netd/origin.h \
	netd/output.c netd/output.h \
	netd/overrides.c netd/overrides.h \
	netd/packet.c netd/packet.h \
	netd/relay.c netd/relay.h \
	netd/stack.c netd/stack.h \
	netd/tcp.c netd/tcp.h \
	netd/wire.c netd/wire.h
netd_netd_LDADD = $(SLIRP_LIBS) $(COMMON_LIBS)
