# `make install`, `make uninstall`, `make deb` and `make image`.

PREFIX ?= /usr/local
SYSCONFDIR ?= $(if $(filter /usr,$(PREFIX)),,$(PREFIX))/etc
VERSION := $(shell sed -n 's/.*BLKD_VERSION "\(.*\)"/\1/p' base/version.h)
DEB := build/blkd_$(VERSION)_amd64.deb
IMAGE := build/blkd_$(VERSION)_amd64.oci.tar
IMAGE_NAME := localhost/blkd:$(VERSION)
INSTALL_SH = DESTDIR='$(DESTDIR)' PREFIX='$(PREFIX)' SYSCONFDIR='$(SYSCONFDIR)' tools/package/install.sh

.PHONY: install uninstall deb image image-root

install: all man
	@$(INSTALL_SH) install $(OUT)

uninstall:
	@$(INSTALL_SH) uninstall $(OUT)

deb: all man
	@tools/package/deb.sh $(OUT) $(VERSION) $(DEB)

# The Containerfile copies this folder. The packages come first, since the guest's initramfs is made with them.
image-root:
	@tools/setup/packages.sh build image
	+@$(SUBMAKE) $(PROGRAMS) $(OUT)/blkvm-guest/cloud/initrd.cpio
	@rm -rf $(OUT)/image-root && tools/package/image-root.sh $(OUT) $(OUT)/image-root

image: image-root
	@tools/package/oci-archive.sh $(OUT)/image-root $(IMAGE_NAME) $(IMAGE) $$(sed -nE \
		's/^ENV /--config.env=/p; s/^LABEL /--config.label=/p; s/^CMD ."(.*)".$$/--config.cmd=\1/p' Containerfile)
	@echo "Made $(IMAGE), with the image $(IMAGE_NAME)"

# The tests of the packages run these same targets, which must find nothing left to build.
NEEDS_package = $(MAN_PAGES) $(BLKVM_LIBEXEC) $(NBD_PLUGIN) $(NEEDS_vmm-shim)
RELEASE_ONLY += tests/package/%

# A Debian root filesystem with systemd and the libraries that the .deb needs.
build/package/debian.img: tools/setup/debian-root.sh tools/setup/packages.txt | $$(PROGRAMS) $$(NBD_PLUGIN) $(MAN_PAGES)
	@mkdir -p $(@D) && tools/package/deb.sh $(OUT) $(VERSION) $(@D)/depends.deb >/dev/null
	@tools/setup/debian-root.sh $@ $(@D)/depends.deb

$(RESULTS)/release/tests/package/long_systemd.result: build/package/debian.img build/guest/plain.cpio

# The newest compiler and libraries from conda-forge, which has all that the build needs except inih,
# libext2fs and nbdkit.
NEWEST := build/newest/conda
NEWEST_PACKAGES := gcc_linux-64,sysroot_linux-64=2.39,libcurl,rocksdb,liburing,libmicrohttpd,openssl
NEWEST_PACKAGES := $(NEWEST_PACKAGES),jansson,libaio,libseccomp,xxhash,zstd,expat,libdeflate
NEWEST_PACKAGES := $(NEWEST_PACKAGES),libarchive,zlib,xz,bzip2

.PHONY: setup-package
test-long: setup-package

setup-package: setup
	@tools/setup/packages.sh boot
	@tools/setup/conda.sh $(NEWEST) $(NEWEST)/bin/x86_64-conda-linux-gnu-gcc:$(NEWEST_PACKAGES)
