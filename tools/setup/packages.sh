#!/bin/bash
# Usage: packages.sh [--check] GROUP...
# Installs the missing packages of these groups in packages.txt, with apt or dnf. If none is missing, it
# changes nothing. With --check it only names the missing packages, and fails if there are any.
set -eu
here=$(dirname "$0")

has_deb() {
	dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null | grep -qx installed
}

has_rpm() {
	rpm --query --quiet --whatprovides "$1" 2>/dev/null
}

install_debs() {
	"$here/apt.sh" update || echo "Going on with the package lists that are here." >&2
	"$here/apt.sh" install -y --no-install-recommends "$@" >/dev/null
}

install_rpms() {
	local command=(dnf install -y -q --setopt=install_weak_deps=False "$@")
	[ "$(id -u)" != 0 ] || exec "${command[@]}"
	! command -v sudo >/dev/null || exec sudo "${command[@]}"
	echo "There is no sudo here. As root, run: dnf install $*" >&2
	exit 1
}

is_installed() {
	local name
	for name in ${1//|/ }; do
		"has_$format" "$name" && return
	done
	return 1
}

# Debian may have rpm, and Fedora may have dpkg, so ask which of the two installed the shell.
if has_deb bash; then
	format=deb suffix=
elif has_rpm bash && command -v dnf >/dev/null; then
	format=rpm suffix=.dnf
else
	echo "This system uses neither apt nor dnf; $here/packages.txt lists what to install by hand." >&2
	exit 0
fi

missing=()
for group; do
	[ "$group" != --check ] || continue
	entries=$(sed -n "s/^$group${suffix}[[:space:]]//p" "$here/packages.txt")
	[ -n "$entries" ] || echo "$here/packages.txt names the packages of \"$group\" only for apt; install their equivalents by hand." >&2
	for entry in $entries; do
		is_installed "$entry" || missing+=("${entry%%|*}")
	done
done
[ ${#missing[@]} -gt 0 ] || exit 0

if [ "$1" = --check ]; then
	printf '%s\n' "The build needs these packages:" "  ${missing[*]}" \
		"Run 'make deps' to install them; or, if you have them otherwise, 'make CHECK_PACKAGES=no'." >&2
	exit 1
fi
echo "Installing ${missing[*]}"
"install_${format}s" "${missing[@]}"
