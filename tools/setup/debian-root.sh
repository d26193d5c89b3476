#!/bin/bash
# Usage: debian-root.sh IMAGE [DEB]
# Makes an ext4 image of a minimal Debian with systemd and what DEB depends on. It uses this machine's
# package sources. The same tree is left in IMAGE.tar.
set -euo pipefail
image=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

mapfile -t sources < <(find /etc/apt/sources.list /etc/apt/sources.list.d -type f -size +0 \
	\( -name '*.list' -o -name '*.sources' \) 2>/dev/null)
suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
apt-config dump | grep -i '^Acquire::https\?::' >"$work/apt.conf" || true
packages=systemd-sysv,udev,dbus
[ $# = 1 ] || packages+=,$(dpkg-deb --field "$2" Depends | sed -E 's/ ?\([^)]*\)//g; s/ \|[^,]*//g')

echo "Making $image"
mmdebstrap --quiet --variant=apt --include="$packages" --aptopt="$work/apt.conf" \
	"$suite" "$work/root.tar" "${sources[@]}"
mkdir -p "$work/root" "$(dirname "$image")"
tar -x -f "$work/root.tar" -C "$work/root" --exclude='./dev/*'

# The tests' initramfs starts /init, and booted.service powers the machine off once it has booted.
ln -s /sbin/init "$work/root/init"
cat >"$work/root/etc/systemd/system/booted.service" <<'UNIT'
[Unit]
Requires=multi-user.target
After=multi-user.target
SuccessAction=poweroff-force
[Service]
Type=oneshot
ExecStart=/bin/true
UNIT
mke2fs -q -F -t ext4 -d "$work/root" "$image.new" 512M >/dev/null
tar -c -f "$image.tar" -C "$work/root" .
mv "$image.new" "$image"
