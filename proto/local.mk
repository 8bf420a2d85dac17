proto_files = \
	proto/audit.proto \
	proto/base.proto \
	proto/control.proto \
	proto/dns.proto \
	proto/flow.proto \
	proto/http.proto \
	proto/leaf.proto \
	proto/monitor.proto \
	proto/policy.proto \
	proto/supervise.proto

noinst_LIBRARIES += libproto.a
nodist_libproto_a_SOURCES = $(proto_files:.proto=.pb-c.c)
BUILT_SOURCES += $(proto_files:.proto=.pb-c.h)
CLEANFILES += $(proto_files:.proto=.pb-c.c) $(proto_files:.proto=.pb-c.h)
EXTRA_DIST += $(proto_files)

proto/%.pb-c.c proto/%.pb-c.h: proto/%.proto
	$(AM_V_GEN)$(PROTOC_C) --proto_path=$(srcdir) --c_out=. proto/$*.proto
