libhttp_a_SOURCES += \
	common/http/link.c common/http/link.h \
	common/http/link_head.c common/http/link_head.h
