#!/bin/bash
# Usage: image-root.sh BUILD_DIR ROOT
# Puts all that the container image holds in the new folder ROOT. `make image` and the Containerfile both use it.
# Libraries are copied from this machine, so they are the ones that the programs were built against. Run it from
# the top folder, on Debian or Ubuntu; it needs no root.
set -euo pipefail
build=$1 root=$2
umask 022
declare -A packages

fail() {
	echo "$0: $*" >&2
	exit 1
}

# dpkg may know a file in /usr/lib or /usr/bin by its older path, in /lib or /bin.
note_package_of() {
	local path owner
	path=$(realpath "$1")
	owner=$(LC_ALL=C dpkg-query --search "$path" "${path#/usr}" 2>/dev/null | grep -v '^diversion ' || true)
	[ -n "$owner" ] || fail "$path is from no package, so its licence is not known; build with the Containerfile"
	packages[${owner%%: *}]=1
}

# Usage: add_file FILE [PATH_IN_IMAGE]
add_file() {
	[ ! -e "$root${2:-$1}" ] || return 0
	note_package_of "$1"
	install -D "$1" "$root${2:-$1}"
}

add_libraries() {
	local libraries library
	libraries=$(ldd "$1" 2>/dev/null || true)
	[[ $libraries != *'not found'* ]] || fail "$1 needs a library that is not installed"
	while read -r library; do
		add_file "$library"
	done < <(awk '/\// { print $(NF - 1) }' <<<"$libraries")
}

command -v dpkg-query >/dev/null || fail "this system has no dpkg; build with the Containerfile"
mkdir "$root"
mkdir -p "$root"/{dev,etc/ssl/certs,proc,run,sys,tmp,usr/{bin,lib,lib64,share/doc},var/{lib/dpkg/status.d,tmp}}
chmod 1777 "$root/tmp" "$root/var/tmp"
ln -s usr/bin usr/lib usr/lib64 "$root"
cp /etc/os-release "$root/etc"
printf '%s\n' root:x:0:0::/:/bin/sh nobody:x:65534:65534::/:/bin/false >"$root/etc/passwd"
printf '%s\n' root:x:0: nogroup:x:65534: >"$root/etc/group"

for program in blkd blkctl blkvm blkbench; do
	# The symbol table stays, since the watchdog names functions from it.
	strip --strip-debug -o "$root/usr/bin/$program" "$build/bin/$program"
	add_libraries "$build/bin/$program"
done
install -D -m 644 -t "$root/usr/share/doc/blkd" LICENSE

# passt serves `blkvm --net user`, and moves to its second build if the CPU has AVX2.
for program in busybox passt passt.avx2; do
	path=$(command -v $program) || fail "$program is not installed"
	add_file "$path" /usr/bin/$program
	add_libraries "$path"
done
for applet in $(busybox --list); do
	[ -e "$root/usr/bin/$applet" ] || ln -s busybox "$root/usr/bin/$applet"
done

# Not this machine's own bundle, to which its owner may have added authorities.
cat /usr/share/ca-certificates/mozilla/*.crt >"$root/etc/ssl/certs/ca-certificates.crt"
packages[ca-certificates]=1

guest=$build/blkvm-guest/cloud
install -D -m 644 -t "$root/usr/share/blkvm" "$guest/vmlinuz" "$guest/initrd.cpio"
mkdir "$root/usr/share/doc/linux"
cat >"$root/usr/share/doc/linux/copyright" <<TEXT
The kernel in /usr/share/blkvm, and the modules in its initramfs, are Linux $(ls "$guest/lib/modules"), unchanged
from the distribution in /etc/os-release, which publishes its source. Linux is under the GNU General Public
License, version 2: see /usr/share/common-licenses/GPL-2.
TEXT

# Scanners for known vulnerabilities read the versions in status.d.
cp -r /usr/share/common-licenses "$root/usr/share"
for package in "${!packages[@]}"; do
	name=${package%:*}
	install -D -m 644 -t "$root/usr/share/doc/$name" "/usr/share/doc/$name/copyright"
	dpkg-query --status "$package" >"$root/var/lib/dpkg/status.d/$name"
done
