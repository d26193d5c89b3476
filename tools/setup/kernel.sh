#!/bin/bash
# Usage: kernel.sh cloud|generic DIR
# Unpacks Debian's kernel as DIR/vmlinuz and DIR/lib/modules/VERSION. It is never installed on the host.
set -euo pipefail
here=$(realpath "$(dirname "$0")")
PATH=$PATH:/usr/sbin:/sbin

case ${1:-} in
cloud) meta=linux-image-cloud-amd64 ;;
generic) meta=linux-image-amd64 ;;
*) echo "usage: $0 cloud|generic DIR" >&2 && exit 2 ;;
esac
dir=$(realpath -m "$2")
mkdir -p "$dir"
draft=$(mktemp -d "$dir/draft.XXXXXX")
trap 'rm -rf "$draft"' EXIT
cd "$draft"

download() {
	local package
	package=$(LC_ALL=C apt-cache depends "$meta" | awk '/Depends: linux-image-/ { print $2 }') &&
		[ -n "$package" ] && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$package"
}

echo "Fetching $meta into $2"
# Debian drops old kernels, so stale package lists name one that is gone.
download || { "$here/apt.sh" update && download; }
dpkg-deb -x linux-image-*.deb .
depmod -b . "$(basename lib/modules/*)"
rm -rf "${dir:?}/lib"
mv lib "$dir/lib"
mv boot/vmlinuz-* "$dir/vmlinuz"
touch "$dir/vmlinuz"
