init_templates = \
	posternd/init/add-sandboxes.in \
	posternd/init/apparmor.in \
	posternd/init/postern.in \
	posternd/init/postern.service.in
EXTRA_DIST += $(init_templates)
CLEANFILES += $(init_templates:.in=)

$(init_templates:.in=): %: %.in Makefile
	$(AM_V_GEN)$(MKDIR_P) $(@D) && sed \
		$(foreach name,bindir sbindir pkglibexecdir pkgdatadir sysconfdir,-e 's|@$(name)@|$($(name))|g') \
		$< >$@

initdir = $(sysconfdir)/init.d
systemdunitdir = $(prefix)/lib/systemd/system
completiondir = $(datadir)/bash-completion/completions

init_SCRIPTS = posternd/init/postern
pkglibexec_SCRIPTS = posternd/init/add-sandboxes
systemdunit_DATA = posternd/init/postern.service
dist_completion_DATA = policyctl/completion/policyctl

# Samples go beside the programs, so that an installation never overwrites a floor.
sampledir = $(pkgdatadir)
sample_DATA = posternd/init/apparmor
dist_sample_DATA = posternd/init/posternd.json posternd/init/rsyslog.conf
