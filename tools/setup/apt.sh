#!/bin/bash
# Usage: apt.sh ARGUMENT...
# Runs apt-get as root, through sudo if the caller is not root.
set -eu

command=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@")
[ "$(id -u)" = 0 ] && exec "${command[@]}"
command -v sudo >/dev/null && exec sudo "${command[@]}"
echo "There is no sudo here. As root, run: apt-get $*" >&2
exit 1
