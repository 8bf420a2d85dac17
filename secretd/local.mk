include common/secret/local.mk
include common/http/link.mk
