# Each target is a libFuzzer program in a sanitized build, and elsewhere a test of its corpus.
fuzz_targets = \
	tests/fuzz/dnsd tests/fuzz/document tests/fuzz/monitor tests/fuzz/netd \
	tests/fuzz/policyd tests/fuzz/secretd tests/fuzz/secrets tests/fuzz/tlsd
check_PROGRAMS += $(fuzz_targets)

check_LIBRARIES += libfuzz.a
libfuzz_a_SOURCES = \
	tests/fuzz/fuzz.c tests/fuzz/fuzz.h \
	tests/fuzz/replay.c \
	tests/fuzz/schema.c tests/fuzz/schema.h \
	tests/fuzz/stage.c tests/fuzz/stage.h \
	tests/fuzz/strands.c tests/fuzz/strands.h

wrap = $(1:%=-Wl,--wrap=%)

if SANITIZED
# The checked variants of the C library's calls would go round the sanitizers' own.
AM_CPPFLAGS += -U_FORTIFY_SOURCE
libcommon_a_SOURCES += tests/fuzz/sanitized.c
unjailing = $(call wrap,jail_enter seccomp_load setrlimit) -Wl,--undefined=__wrap_jail_enter
AM_LDFLAGS += $(unjailing)
LIBS += $(SECCOMP_LIBS)
refusal := $(if $(filter install%,$(MAKECMDGOALS)),$(if $(filter $(abs_builddir)/inst,$(DESTDIR)),,\
	$(error this build has no system call filters, and cannot be installed)))

FUZZ_LIBS = libfuzz.a $(document_libs)
fuzz_flags = $(filter-out $(unjailing),$(AM_LDFLAGS)) -fsanitize=fuzzer
fuzzers: $(BUILT_SOURCES)
	$(MAKE) $(fuzz_targets)
else
TESTS += $(fuzz_targets)
FUZZ_LIBS = libunit.a libfuzz.a $(document_libs) $(CHECK_LIBS)
fuzz_flags = $(AM_LDFLAGS) -fno-lto
endif

tests_fuzz_document_LDADD = $(FUZZ_LIBS)
tests_fuzz_document_LDFLAGS = $(fuzz_flags)
tests_fuzz_secrets_LDADD = $(FUZZ_LIBS) $(SECRETD_LIBS)
tests_fuzz_secrets_LDFLAGS = $(fuzz_flags)

# The others link a daemon's own objects, joined into one in which main() has another name.
staged-%.o:
	$(AM_V_GEN)$(LD) -r -o $@ $^ && objcopy -R '.gnu.*lto_*' \
		--redefine-sym main=daemon_main \
		$(foreach name,$(replaced),--redefine-sym $(name)=__wrap_$(name)) $@
staged-dnsd.o: $(dnsd_dnsd_OBJECTS)
staged-monitor.o: $(posternd_monitor_monitor_OBJECTS)
staged-netd.o: $(netd_netd_OBJECTS)
staged-policyd.o: $(policyd_policyd_OBJECTS)
staged-secretd.o: $(secretd_secretd_OBJECTS) policyctl/authority.o
staged-tlsd.o: $(tlsd_tlsd_OBJECTS) policyctl/authority.o
CLEANFILES += staged-*.o

# The calls that would reach outside, which these two targets answer themselves.
staged-monitor.o: replaced = accept4 chdir connect fexecve getsockname jail_spawn kill link_open \
	pidfd_send_signal process_open setgroups setsid unix_clear unix_connect unlink waitpid \
	__res_ninit
staged-policyd.o: replaced = accept4 bind connect own_addrs_read recvmsg setsockopt socket

stage_flags = $(fuzz_flags) $(call wrap,event_base_dispatch exit ipc_new ipc_wait jail_enter say)
authority_flags = $(stage_flags) -Wl,--defsym=usage_error=die

tests_fuzz_dnsd_LDADD = staged-dnsd.o $(FUZZ_LIBS) $(dnsd_dnsd_LDADD)
tests_fuzz_dnsd_LDFLAGS = $(stage_flags) $(call wrap,sendmsg)
tests_fuzz_monitor_LDADD = staged-monitor.o $(FUZZ_LIBS) $(posternd_monitor_monitor_LDADD)
tests_fuzz_monitor_LDFLAGS = $(stage_flags)
tests_fuzz_netd_LDADD = staged-netd.o $(FUZZ_LIBS) $(netd_netd_LDADD)
tests_fuzz_netd_LDFLAGS = $(stage_flags)
tests_fuzz_policyd_LDADD = staged-policyd.o $(FUZZ_LIBS) $(policyd_policyd_LDADD)
tests_fuzz_policyd_LDFLAGS = $(stage_flags)
tests_fuzz_secretd_LDADD = staged-secretd.o $(FUZZ_LIBS) $(secretd_secretd_LDADD)
tests_fuzz_secretd_LDFLAGS = $(authority_flags)
tests_fuzz_tlsd_LDADD = staged-tlsd.o $(FUZZ_LIBS) libsecretd.a $(tlsd_tlsd_LDADD)
tests_fuzz_tlsd_LDFLAGS = $(authority_flags)
