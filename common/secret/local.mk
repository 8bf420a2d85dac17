# Link it ahead of $(HTTP_LIBS).
noinst_LIBRARIES += libsecret.a
libsecret_a_SOURCES = \
	common/secret/escape.c common/secret/escape.h \
	common/secret/guard.c common/secret/guard.h \
	common/secret/guard_filter.c common/secret/guard_filter.h \
	common/secret/matcher.c common/secret/matcher.h \
	common/secret/placeholders.c common/secret/placeholders.h
