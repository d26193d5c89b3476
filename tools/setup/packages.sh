#!/bin/bash
# Usage: packages.sh GROUP...
# Installs those packages of packages.txt's groups that are missing, and touches nothing if none is.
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

echo "Installing ${missing[*]}"
"$here/apt.sh" update || echo "Going on with the package lists that are here." >&2
"$here/apt.sh" install -y --no-install-recommends "${missing[@]}" >/dev/null
