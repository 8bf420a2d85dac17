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

document_libs = libdocument.a libpolicy.a $(COMMON_LIBS) $(JANSSON_LIBS)
policy_fixture = tests/unit/policy_fixture.c tests/unit/policy_fixture.h

check_PROGRAMS += tests/unit/policy_engine tests/unit/policy_property tests/bench/decisions
TESTS += tests/unit/policy_engine tests/unit/policy_property
tests_unit_policy_engine_SOURCES = tests/unit/policy_engine.c $(policy_fixture)
tests_unit_policy_engine_LDADD = libunit.a $(document_libs) $(CHECK_LIBS)
tests_unit_policy_property_SOURCES = tests/unit/policy_property.c $(policy_fixture) \
	tests/unit/policy_model.c tests/unit/policy_model.h
tests_unit_policy_property_LDADD = libunit.a $(document_libs) $(CHECK_LIBS)
tests_bench_decisions_SOURCES = tests/bench/decisions.c
tests_bench_decisions_LDADD = $(document_libs)

dist_man_MANS += man/postern-policy.5
examplesdir = $(docdir)/examples
dist_examples_DATA = \
	examples/README.md \
	examples/coding-agent.json \
	examples/fixed-addresses.json \
	examples/offline.json \
	examples/one-api-path.json \
	examples/package-registries.json
