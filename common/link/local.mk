noinst_LIBRARIES += liblink.a
liblink_a_SOURCES = \
	common/link/link.c common/link/link.h \
	common/link/netlink.c common/link/netlink.h
