#!/bin/bash
# Usage: unpack.sh DIR PROGRAM[,PROGRAM]... PACKAGE
# Unless the programs are on PATH, takes them out of a Debian package into DIR/bin. This is for a package that
# would start a server, or displace another package, if it were installed.
set -euo pipefail
here=$(realpath "$(dirname "$0")")
dir=$(realpath -m "$1") package=$3
missing=()
for program in ${2//,/ }; do
	PATH=$PATH:$dir/bin command -v "$program" >/dev/null || missing+=("$program")
done
[ ${#missing[@]} -gt 0 ] || exit 0
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

download() {
	apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$package"
}

echo "Fetching ${missing[*]} into $dir"
if command -v apt-get >/dev/null && { download 2>/dev/null || { "$here/apt.sh" update && download; }; } &&
	dpkg-deb -x ./*.deb .; then
	for program in "${missing[@]}"; do
		install -D -t "$dir/bin" "$(find usr -type f -executable -name "$program")"
	done
else
	echo "Could not fetch $package; the tests that need ${missing[*]} will be skipped." >&2
fi
