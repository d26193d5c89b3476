#!/bin/bash
# Usage: conda.sh DIR PROGRAM:PACKAGE[,PACKAGE]...
# Installs each program that is not on PATH into DIR/bin, from conda-forge. If micromamba is missing, it only
# prints a warning, and the tests that need those programs are skipped.
set -eu
dir=$(realpath -m "$1")

missing=()
for pair in "${@:2}"; do
	IFS=, read -ra packages <<<"${pair#*:}"
	PATH=$PATH:$dir/bin command -v "${pair%:*}" >/dev/null || missing+=("${packages[@]}")
done
[ ${#missing[@]} -gt 0 ] || exit 0

if ! command -v micromamba >/dev/null; then
	echo "Neither micromamba nor ${missing[*]} is on PATH; the tests that need that will be skipped." >&2
	exit 0
fi
echo "Installing ${missing[*]} into $dir"
# Not `create`, which refuses a folder that has other programs in it.
mkdir -p "$dir/conda-meta"
micromamba install -q -y -p "$dir" -c conda-forge "${missing[@]}" >/dev/null ||
	echo "micromamba failed; the tests that need ${missing[*]} will be skipped." >&2
