#!/bin/bash
# Usage: deb.sh BUILD_DIR VERSION OUTPUT
# Makes a Debian package of the files that install.sh installs. Run it from the top folder; it needs no root.
set -euo pipefail
build=$1 version=$2 output=$3
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/debian/blkd
umask 022

DESTDIR=$root PREFIX=/usr SYSCONFDIR=/etc ZSH_FUNCTIONS=vendor-completions tools/package/install.sh install "$build"
# The symbol table stays, since the watchdog names functions from it.
strip --strip-debug "$root"/usr/bin/* "$root"/usr/libexec/blkd/*
gzip -9n "$root"/usr/share/man/*/*
mv "$root/usr/share/doc/blkd/LICENSE" "$root/usr/share/doc/blkd/copyright"

mkdir "$root/DEBIAN"
touch "$work/debian/control"
libraries=$(cd "$work" && dpkg-shlibdeps -O "$root"/usr/bin/*)
size_kib=$(du -sk "$root" | cut -f1)
cat >"$root/DEBIAN/control" <<CONTROL
Package: blkd
Version: $version
Architecture: amd64
Maintainer: ${MAINTAINER:-The blkd developers <blkd@localhost>}
Section: admin
Priority: optional
Installed-Size: $size_kib
Depends: ${libraries#*=}
Recommends: ca-certificates, qemu-utils, nbdkit, skopeo, e2fsprogs, xz-utils, zstd, busybox-static | busybox, cpio, kmod, passt
Description: disks for microVM sandboxes, over object storage
 blkd serves vhost-user-blk disks from a local cache and keeps them in an object
 store, so that they outlive their node, snapshot incrementally and fork at once.
 blkvm boots guests on them under KVM.
CONTROL
echo /etc/blkd/blkd.ini >"$root/DEBIAN/conffiles"
for script in postinst prerm postrm; do
	install tools/package/$script.sh "$root/DEBIAN/$script"
done
(cd "$root" && find usr -type f -exec md5sum {} + >DEBIAN/md5sums)
dpkg-deb --root-owner-group --build "$root" "$output" >/dev/null
echo "Made $output"
