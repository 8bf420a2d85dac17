noinst_LIBRARIES += libhttp.a
libhttp_a_SOURCES = \
	common/http/head.c common/http/head.h \
	common/http/pool.h \
	common/http/proxy.h \
	common/http/stream.c common/http/stream.h \
	common/http/turn.c common/http/turn.h

# Goes before the policy engine and $(COMMON_LIBS).
HTTP_LIBS = libhttp.a $(LLHTTP_LIBS) $(NGHTTP2_LIBS) $(SSL_LIBS)
