#!/bin/bash
# Usage: [DESTDIR=DIR] PREFIX=DIR SYSCONFDIR=DIR install.sh install|uninstall BUILD_DIR
# Installs or removes the programs, manuals and service files. Run it from the top folder.
# A configuration file that has been edited is neither replaced nor removed.
set -euo pipefail
verb=$1 build=$2
[[ $PREFIX == /* ]] || { echo "PREFIX must be an absolute path, not \"$PREFIX\"" >&2 && exit 2; }
root=${DESTDIR:-}$PREFIX
config=${DESTDIR:-}$SYSCONFDIR/blkd/blkd.ini
umask 022

# put PATH MODE COMMAND...: writes the command's output to PATH below the prefix. To uninstall, it only
# removes that file.
put() {
	local path=$root/$1 mode=$2
	shift 2
	rm -f "$path"
	[ "$verb" = install ] || return 0
	mkdir -p "${path%/*}"
	"$@" >"$path"
	chmod "$mode" "$path"
}

with_paths() {
	local text
	text=$(<"$1")
	text=${text//@BINDIR@/"$PREFIX/bin"}
	echo "${text//@SYSCONFDIR@/"$SYSCONFDIR"}"
}

for program in blkd blkctl blkvm blkbench; do
	put bin/$program 755 cat "$build/bin/$program"
done
put libexec/blkd/nbdkit-blkd-plugin.so 644 cat "$build/libexec/blkd/nbdkit-blkd-plugin.so"
for page in docs/man/*.scd; do
	page=$(basename "$page" .scd)
	put "share/man/man${page##*.}/$page" 644 cat "$build/man/$page"
done
for page in README.md LICENSE docs/*.md docs/*.svg docs/*.yaml docs/*/*; do
	put "share/doc/blkd/$page" 644 cat "$page"
done
put share/bash-completion/completions/blkctl 644 "$build/bin/blkctl" completion bash
put "share/zsh/${ZSH_FUNCTIONS:-site-functions}/_blkctl" 644 "$build/bin/blkctl" completion zsh
put share/qemu/vhost-user/50-blkd.json 644 with_paths tools/package/50-blkd.json
put lib/systemd/system/blkd.service 644 with_paths tools/package/blkd.service
put lib/sysusers.d/blkd.conf 644 cat tools/package/blkd.sysusers

if [ "$verb" = install ]; then
	install -D -t "$root/libexec/blkvm" "$build"/libexec/blkvm/*
	[ -e "$config" ] || install -D -m 644 docs/examples/blkd.ini "$config"
else
	rm -rf "$root/libexec/blkvm"
	! cmp -s docs/examples/blkd.ini "$config" || rm "$config"
	find "$root/share/doc/blkd" "$root/libexec/blkd" "${config%/*}" -type d -empty -delete 2>/dev/null || true
fi
