include posternd/init/local.mk
include man/local.mk

EXTRA_DIST += \
	CHANGELOG.md \
	debian/changelog \
	debian/control \
	debian/copyright \
	debian/postern.dirs \
	debian/postern.docs \
	debian/postern.install \
	debian/postern.lintian-overrides \
	debian/postern.logrotate \
	debian/postern.postinst \
	debian/rules \
	debian/source/format
