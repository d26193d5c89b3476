# `make install`, `make uninstall` and `make deb`.

PREFIX ?= /usr/local
SYSCONFDIR ?= $(if $(filter /usr,$(PREFIX)),,$(PREFIX))/etc
VERSION := $(shell sed -n 's/.*BLKD_VERSION "\(.*\)"/\1/p' base/version.h)
DEB := build/blkd_$(VERSION)_amd64.deb
INSTALL_SH = DESTDIR='$(DESTDIR)' PREFIX='$(PREFIX)' SYSCONFDIR='$(SYSCONFDIR)' tools/package/install.sh

.PHONY: install uninstall deb

install: all man
	@$(INSTALL_SH) install $(OUT)

uninstall:
	@$(INSTALL_SH) uninstall $(OUT)

deb: all man
	@tools/package/deb.sh $(OUT) $(VERSION) $(DEB)

# The tests of the packages run these same targets, which must find nothing left to build.
NEEDS_package = $(MAN_PAGES) $(BLKVM_LIBEXEC) $(NEEDS_vmm-shim)
RELEASE_ONLY += tests/package/%
