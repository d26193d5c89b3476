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
client base
vhost base
cache base
objstore base
blkd base client vhost cache objstore
vmm-shim base client vhost
tools base client vhost
LAYERS

# Usage: check_order PROGRAM FOLDERS. Within a program, a folder includes only those before it.
check_order() {
	local above=$2 folder
	while [[ $above == *"|"* ]]; do
		folder=$1/${above%%|*} above=${above#*|}
		if grep -rnE --include='*.[ch]' "^\s*#\s*include\s+\"$1/($above)/" "$folder"; then
			echo "$folder/ may include none of $1/{${above//|/,}}"
			status=1
		fi
	done
}

check_order blkd "tenant|schema|catalogue|pack|map|gc|copy|layer|hot|fleet|volume|io|ops|api|daemon|check"
check_order vmm-shim "channel|agent|net|kvm|x86|devices|vm|jail|api|snapshot|cli"
exit $status
