#!/bin/bash
# Usage: initramfs.sh OUTPUT KERNEL_DIR INIT 'MODULE...' [PROGRAM]...
# Packs busybox, INIT as /init, the modules, and host programs with their libraries into a cpio archive.
# In the guest, `sh /load-modules` loads the modules after those that they need.
# Each module in $ON_DEMAND gets a list of the same kind in /modules-on-demand, where its files are in gzip.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
output=$1 kernel=$(realpath "$2") init=$3
read -ra modules <<<"$4"
shift 4
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT

add_program() {
	local path
	path=$(command -v "$1") || { echo "$0: $1 is not installed" >&2 && exit 1; }
	cp --remove-destination "$path" "$root/bin/"
	{ ldd "$path" 2>/dev/null || true; } | awk '/\// { print $(NF - 1) }' |
		xargs -r cp -L --parents -t "$root"
}

# Usage: add_module FILE FOLDER LIST
# Modules go in unpacked, since not every kernel can unpack its own. kernel.sh leaves none in gzip.
add_module() {
	local name=${1##*/} unpack=(cat)
	case $name in
	*.xz) unpack=(xz -dc) ;;
	*.zst) unpack=(zstd -dcq) ;;
	esac
	[ -x "$(command -v "${unpack[0]}")" ] ||
		{ echo "Unpacking $name needs the program ${unpack[0]}; install it" >&2 && exit 1; }
	name=${name%.ko*}.ko
	[ ! -e "$root/modules/$name" ] || return 0
	"${unpack[@]}" <"$1" >"$root/$2/$name"
	echo "insmod /$2/$name" >>"$root/$3"
}

# Usage: add_modules FOLDER LIST MODULE... A driver that is built in has no line that starts with insmod.
add_modules() {
	modprobe -C /dev/null -d "$kernel" -S "$(basename "$kernel"/lib/modules/*)" --show-depends -a -- "${@:3}" |
		sed -nE 's/^insmod (.*\.ko(\.[a-z]+)?)( .*)?$/\1/p' | awk '!seen[$0]++' | while read -r file; do
		add_module "$file" "$1" "$2"
	done
}

chmod 755 "$root"
mkdir "$root"/{bin,dev,mnt,modules,proc,sys,tmp}
install -m 755 "$init" "$root/init"
add_program busybox
busybox --list | grep -vx busybox | while read -r applet; do
	ln -s busybox "$root/bin/$applet"
done
for program; do
	add_program "$program"
done

touch "$root/load-modules"
[ ${#modules[@]} -eq 0 ] || add_modules modules load-modules "${modules[@]}"
for module in ${ON_DEMAND-}; do
	mkdir -p "$root/modules-on-demand"
	add_modules modules-on-demand "modules-on-demand/$module" "$module"
done
find "$root" -path '*/modules-on-demand/*.ko' -exec busybox gzip {} +

mkdir -p "$(dirname "$output")"
(cd "$root" && find . | cpio --quiet -o -H newc -R 0:0) >"$output"
