sbin_PROGRAMS += posternd/posternd
posternd_posternd_SOURCES = \
	posternd/config.c posternd/config.h \
	posternd/main.c \
	posternd/posternd.h \
	posternd/roster.c posternd/roster.h \
	posternd/service.c posternd/service.h
posternd_posternd_LDADD = libdocument.a libpolicy.a $(COMMON_LIBS) $(JANSSON_LIBS)

pkglibexec_PROGRAMS += posternd/monitor/monitor
posternd_monitor_monitor_SOURCES = \
	posternd/monitor/attachment.c posternd/monitor/attachment.h \
	posternd/monitor/changes.c posternd/monitor/changes.h \
	posternd/monitor/children.c posternd/monitor/children.h \
	posternd/monitor/control.c posternd/monitor/control.h \
	posternd/monitor/host.c posternd/monitor/host.h \
	posternd/monitor/main.c \
	posternd/monitor/monitor.h \
	posternd/monitor/owner.c posternd/monitor/owner.h \
	posternd/monitor/ports.c posternd/monitor/ports.h \
	posternd/monitor/requests.c posternd/monitor/requests.h \
	posternd/monitor/resume.c posternd/monitor/resume.h \
	posternd/monitor/vaults.c posternd/monitor/vaults.h
posternd_monitor_monitor_LDADD = liblink.a $(COMMON_LIBS)
