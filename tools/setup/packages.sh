#!/bin/bash
# Usage: packages.sh [--check] GROUP...
# Installs those packages of packages.txt's groups that are missing, and touches nothing if none is.
# With --check it only names them, and fails.
set -eu
here=$(dirname "$0")

is_installed() {
	local name
	for name in ${1//|/ }; do
		dpkg-query -W -f '${db:Status-Status}\n' "$name" 2>/dev/null | grep -qx installed && return
	done
	return 1
}

if ! command -v dpkg-query >/dev/null; then
	echo "This is not Debian; $here/packages.txt lists what to install by hand." >&2
	exit 0
fi

missing=()
while read -r group entries; do
	[[ -n $group && " $* " == *" $group "* ]] || continue
	for entry in $entries; do
		is_installed "$entry" || missing+=("${entry%%|*}")
	done
done <"$here/packages.txt"
[ ${#missing[@]} -gt 0 ] || exit 0

if [ "$1" = --check ]; then
	printf '%s\n' "The build needs these Debian packages:" "  ${missing[*]}" \
		"Run 'make deps' to install them; or, if you have them otherwise, 'make CHECK_PACKAGES=no'." >&2
	exit 1
fi
echo "Installing ${missing[*]}"
"$here/apt.sh" update || echo "Going on with the package lists that are here." >&2
"$here/apt.sh" install -y --no-install-recommends "${missing[@]}" >/dev/null
