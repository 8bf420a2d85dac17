# Link it ahead of libpolicy.a and $(JANSSON_LIBS).
noinst_LIBRARIES += libdocument.a
libdocument_a_SOURCES = \
	common/document/build.c common/document/build.h \
	common/document/document.c common/document/document.h \
	common/document/host.c \
	common/document/interface.c \
	common/document/keys.c \
	common/document/layer.c \
	common/document/operator.c common/document/operator.h \
	common/document/requests.c \
	common/document/review.c \
	common/document/rules.c \
	common/document/secrets.c \
	common/document/settings.c \
	common/document/shape.c common/document/shape.h \
	common/document/text.c common/document/text.h \
	common/document/token.c
