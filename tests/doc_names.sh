#!/bin/bash
# Checks that the functions, the source files, the pages and the headings that the docs name exist.
set -u
status=0

while read -r name; do
	grep -rqE --include='*.[ch]' "^[a-z].*[ *]$name\(" base client vhost cache objstore blkd tools vmm-shim && continue
	echo "docs/architecture.md names the function $name, which does not exist"
	status=1
done < <(grep -oP '\x60\K\w+(?=\(\)\x60)' docs/architecture.md | sort -u)

while read -r path; do
	[[ -e $path || -e tests/$path ]] && continue
	echo "the docs name the file $path, which does not exist"
	status=1
done < <(grep -ohP '\x60\K(base|client|vhost|cache|objstore|blkd|tools|vmm-shim|tests|mk)/[\w/-]+\.\w+(?=\x60)' docs/*.md | sort -u)

# A heading's anchor is its text in lower case, with dashes for spaces and no other punctuation.
has_anchor() {
	sed -n 's/^#\+ //p' "$1" | tr '[:upper:] ' '[:lower:]-' | tr -dc 'a-z0-9_\n-' | grep -qxF -- "$2"
}

while IFS=: read -r page link; do
	target=${link%%#*}
	target=${target:+$(dirname "$page")/$target}
	[[ -e ${target:=$page} ]] && { [[ $link != *#* ]] || has_anchor "$target" "${link#*#}"; } && continue
	echo "$page links to $link, which does not exist"
	status=1
done < <(grep -oP '\]\(\K[^):]+(?=\))' README.md docs/*.md | sort -u)
exit $status
