noinst_LIBRARIES += libpolicy.a
libpolicy_a_SOURCES = \
	common/policy/compile.c \
	common/policy/fix.c \
	common/policy/flow.c \
	common/policy/group.c common/policy/group.h \
	common/policy/lookup.c \
	common/policy/match.c \
	common/policy/path.c common/policy/path.h \
	common/policy/pattern.c \
	common/policy/policy.h \
	common/policy/request.c \
	common/policy/ruleset.h \
	common/policy/shadow.c common/policy/shadow.h \
	common/policy/spans.c common/policy/spans.h \
	common/policy/valid.c

include common/document/local.mk
