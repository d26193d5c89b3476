#!/bin/bash
# Usage: kubernetes.sh DIR
# Puts those of kube-apiserver, kube-scheduler and etcd that are not on PATH into DIR/bin. Without
# micromamba it only says so, and the test that needs them is skipped.
set -eu
dir=$(realpath -m "$1")

missing=()
for pair in kube-scheduler:kubernetes-server etcd:etcd; do
	PATH=$PATH:$dir/bin command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
done
[ ${#missing[@]} -gt 0 ] || exit 0

if ! command -v micromamba >/dev/null; then
	echo "Neither micromamba nor ${missing[*]} is on PATH; the Kubernetes test will be skipped." >&2
	exit 0
fi
echo "Installing ${missing[*]} into $dir"
verb=create
[ ! -d "$dir/conda-meta" ] || verb=install
micromamba "$verb" -q -y -p "$dir" -c conda-forge "${missing[@]}" >/dev/null ||
	echo "micromamba failed; the Kubernetes test will be skipped." >&2
