include common/secret/local.mk
