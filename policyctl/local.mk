bin_PROGRAMS += policyctl/policyctl
policyctl_policyctl_SOURCES = \
	policyctl/client.c policyctl/client.h \
	policyctl/learn.c \
	policyctl/log.c \
	policyctl/main.c policyctl/policyctl.h \
	policyctl/manage.c \
	policyctl/output.c policyctl/output.h \
	policyctl/sandboxes.c policyctl/sandboxes.h \
	policyctl/secret.c \
	policyctl/show.c \
	policyctl/stats.c \
	policyctl/update.c
# The fragments below add their libraries to this.
policyctl_libs =
policyctl_policyctl_LDADD = $(policyctl_libs) $(COMMON_LIBS) $(JANSSON_LIBS)

include policyctl/policy.mk
include policyctl/guest.mk
