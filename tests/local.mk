EXTRA_DIST += dev .ci tests

# Naming a folder also takes in what was built there.
dist-hook:
	cd $(distdir) && rm -f $(check_PROGRAMS) $(noinst_PROGRAMS) $(TEST_LOGS) && \
		find tests \( -name '*.o' -o -name '*.trs' -o -name .deps -o -name .dirstamp -o \
		-name __pycache__ \) -prune -exec rm -rf {} +

# What the system tests put inside the daemons' jails, and in the daemons' places.
noinst_PROGRAMS = tests/system/jailed tests/system/puppet
tests_system_jailed_SOURCES = tests/system/jailed.c \
	dnsd/jail.c netd/jail.c policyd/jail.c secretd/jail.c tlsd/jail.c
tests_system_jailed_LDADD = $(COMMON_LIBS)
tests_system_puppet_LDADD = $(COMMON_LIBS)
