bin_PROGRAMS += policyctl/policyctl
policyctl_policyctl_SOURCES = \
	policyctl/client.c policyctl/client.h \
	policyctl/main.c policyctl/policyctl.h
# The fragments below add their libraries to this.
policyctl_libs =
policyctl_policyctl_LDADD = $(policyctl_libs) $(COMMON_LIBS) $(JANSSON_LIBS)

include policyctl/policy.mk
include policyctl/guest.mk
