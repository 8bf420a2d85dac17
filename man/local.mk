dist_man_MANS += \
	man/policyctl.8 \
	man/postern-audit.7 \
	man/postern-dnsd.8 \
	man/postern-netd.8 \
	man/postern-policyd.8 \
	man/postern-secretd.8 \
	man/postern-tlsd.8 \
	man/postern.7 \
	man/posternd.8 \
	man/posternd.json.5

dist_doc_DATA = \
	docs/architecture.md \
	docs/attaching.md \
	docs/migrating.md \
	docs/performance.md \
	docs/performance.svg \
	docs/policy.schema.json \
	docs/run.md \
	docs/secrets.md \
	docs/security.md
