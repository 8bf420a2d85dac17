noinst_LIBRARIES += libhttp.a
libhttp_a_SOURCES = \
	common/http/budget.h \
	common/http/codec.h \
	common/http/connection.c \
	common/http/h1.h \
	common/http/h1_client.c \
	common/http/h1_parse.c \
	common/http/h1_server.c \
	common/http/h1_write.c \
	common/http/h2.c common/http/h2.h \
	common/http/h2_client.c \
	common/http/h2_fields.c \
	common/http/h2_server.c \
	common/http/head.c common/http/head.h \
	common/http/hold.c common/http/hold.h \
	common/http/origin.h \
	common/http/pool.c common/http/pool.h \
	common/http/proxy.c common/http/proxy.h \
	common/http/record.c common/http/record.h \
	common/http/roots.c common/http/roots.h \
	common/http/stream.c common/http/stream.h \
	common/http/trust.c common/http/trust.h \
	common/http/turn.c common/http/turn.h \
	common/http/wire.c common/http/wire.h \
	common/http/wire_tls.c common/http/wire_tls.h
include common/http/link.mk

if LLHTTP_FROM_SOURCE
noinst_LIBRARIES += libllhttp.a
libllhttp_a_SOURCES =
libllhttp_a_LIBADD = llhttp-api.o llhttp-http.o llhttp-llhttp.o
CLEANFILES += $(libllhttp_a_LIBADD)
llhttp_libs = libllhttp.a

llhttp-%.o: $(llhttp_sources)/%.c
	$(AM_V_CC)$(CC) $(LLHTTP_CFLAGS) $(CPPFLAGS) $(HARDENING_CFLAGS) $(CFLAGS) -c -o $@ $<
else
llhttp_libs = $(LLHTTP_LIBS)
endif

# Goes before the policy engine and $(COMMON_LIBS).
HTTP_LIBS = libhttp.a $(llhttp_libs) $(NGHTTP2_LIBS) $(SSL_LIBS)
