#!/bin/bash
# Checks that includes point one way: a folder includes only itself and the folders named beside it.
set -u
status=0

while read -r folder allowed; do
	[ -d "$folder" ] || continue
	if grep -rnE --include='*.[ch]' '^\s*#\s*include\s+"' "$folder" |
		grep -vE "include\s+\"($folder|${allowed// /|})/[^.]"; then
		echo "$folder/ may include only: $allowed, and itself, by paths from the top folder"
		status=1
	fi
done <<'LAYERS'
base base
vhost base
cache base
objstore base
blkd base vhost cache objstore
vmm-shim base vhost
tools base vhost
LAYERS

# Within the daemon, a folder includes only those before it.
above="pack|map|layer|hot|fleet|volume|lineage|ops|api|daemon"
while [[ $above == *"|"* ]]; do
	folder=blkd/${above%%|*} above=${above#*|}
	if grep -rnE --include='*.[ch]' "^\s*#\s*include\s+\"blkd/($above)/" "$folder"; then
		echo "$folder/ may include none of blkd/{${above//|/,}}"
		status=1
	fi
done
exit $status
