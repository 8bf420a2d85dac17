include common/link/local.mk
