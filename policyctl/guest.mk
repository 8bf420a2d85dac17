# The guest's side of policyctl: run, add, env and ca.
include common/link/local.mk

policyctl_policyctl_SOURCES += \
	policyctl/add.c \
	policyctl/authority.c policyctl/authority.h \
	policyctl/bundle.c policyctl/bundle.h \
	policyctl/ca.c \
	policyctl/draft.c policyctl/draft.h \
	policyctl/env.c \
	policyctl/ports.c policyctl/ports.h \
	policyctl/run/confine.c policyctl/run/confine.h \
	policyctl/run/environment.c policyctl/run/environment.h \
	policyctl/run/mounts.c policyctl/run/mounts.h \
	policyctl/run/relay.c policyctl/run/relay.h \
	policyctl/run/run.c \
	policyctl/run/summary.c policyctl/run/summary.h \
	policyctl/run/view.c policyctl/run/view.h
policyctl_libs += liblink.a $(CRYPTO_LIBS)

pkglibexec_PROGRAMS += policyctl/run/run-init
policyctl_run_run_init_SOURCES = policyctl/run/init.c policyctl/run/init.h
policyctl_run_run_init_LDADD = libcommon.a
