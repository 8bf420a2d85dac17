policyctl_policyctl_SOURCES += \
	policyctl/check.c \
	policyctl/load.c policyctl/load.h \
	policyctl/load_files.c \
	policyctl/load_flags.c \
	policyctl/load_grants.c \
	policyctl/load_values.c \
	policyctl/loader.h \
	policyctl/print_policy.c \
	policyctl/probe.c policyctl/probe.h
policyctl_libs += libdocument.a libpolicy.a $(CRYPTO_LIBS)
