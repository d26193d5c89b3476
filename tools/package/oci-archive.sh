#!/bin/bash
# Usage: oci-archive.sh ROOT NAME:TAG OUTPUT [OPTION of `umoci config`]...
# Packs a folder into an OCI archive that has one image of one layer, in which root owns every file.
set -euo pipefail
root=$1 name=$2 output=$3
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
image=$work/layout:$name

tar -c -f "$work/layer.tar" --sort=name --owner=0 --group=0 --numeric-owner -C "$root" .
umoci init --layout "$work/layout"
umoci new --image "$image"
umoci raw add-layer --image "$image" "$work/layer.tar"
umoci config --image "$image" --no-history --os linux --architecture amd64 "${@:4}"
umoci gc --layout "$work/layout"
tar -c -f "$output" --owner=0 --group=0 --numeric-owner --mode=a+rX -C "$work/layout" oci-layout index.json blobs
