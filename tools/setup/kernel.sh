#!/bin/bash
# Usage: kernel.sh cloud|generic DIR            Debian's kernel of that flavour; elsewhere, the host's own
#        kernel.sh host DIR                     the host's own
#        kernel.sh package DIR NAME             one of apt's packages
#        kernel.sh file DIR IMAGE [MODULE_DIR]
# Puts a kernel in DIR/vmlinuz, and its modules, if it has any, in DIR/lib/modules/VERSION. Nothing is
# installed on the host, and DIR changes only when the new kernel is complete.
set -euo pipefail
shopt -s nullglob
here=$(realpath "$(dirname "$0")")
PATH=$PATH:/usr/sbin:/sbin
source=${1:?cloud, generic, host, package or file} dir=$(realpath -m -- "${2:?the folder}")
image='' module_dir=''

fail() {
	echo "$*" >&2
	exit 1
}

# Prints the release of the kernel image $1, as `uname -r` would. Prints nothing if it is no x86 Linux kernel.
version_of() {
	local offset
	if cmp -s -n 4 -i 514:0 "$1" <(echo HdrS); then
		offset=$(od -An -tu2 -j526 -N2 "$1")
		dd if="$1" bs=1 skip=$((offset + 512)) count=64 status=none | LC_ALL=C grep -aoE '^[0-9][[:alnum:]._+~-]+'
	elif cmp -s -n 4 "$1" <(printf '\177ELF'); then
		LC_ALL=C grep -m1 -aoE 'Linux version [0-9][[:alnum:]._+~-]+' "$1" | cut -d' ' -f3
	fi | sed -n 1p || true
}

# find_kernel ROOT VERSION: sets image and module_dir. Fedora and Arch keep the image among the modules,
# and Debian and Ubuntu in /boot.
find_kernel() {
	for module_dir in "$1"{/usr,}/lib/modules/"$2"; do
		for image in "$module_dir/vmlinuz" "$1/boot/vmlinuz-$2"; do
			[ -d "$module_dir" ] && [ -e "$image" ] && return
		done
	done
	return 1
}

find_newest_kernel() {
	local version
	while read -r version; do
		find_kernel "$1" "$version" && return
	done < <(printf '%s\n' "$1"{/usr,}/lib/modules/* | sed 's,.*/,,' | sort -rV)
	return 1
}

# Without the option, apt reads a name that it does not know as a regular expression.
apt_depends() {
	LC_ALL=C apt-cache -o APT::Cmd::Pattern-Only=true depends --important "$1" 2>/dev/null
}

# Prints the package $1 and the dependencies that hold its image and modules. A meta-package holds neither,
# and Ubuntu puts the two in separate packages.
kernel_packages() {
	local dependencies name
	dependencies=$(apt_depends "$1") || return
	echo "$1"
	sed -nE 's/^ +\|?Depends: (linux-(image|binary|modules)-.*)/\1/p' <<<"$dependencies" | while read -r name; do
		if [[ $name == linux-image-* ]]; then kernel_packages "$name"; else echo "$name"; fi
	done
}

download() {
	local names
	names=$(kernel_packages "$1") &&
		(cd "$draft" && xargs apt-get -qq -o APT::Sandbox::User="$(id -un)" download <<<"$names")
}

choose_package() {
	local package
	[ -x "$(command -v apt-get)" ] ||
		fail "This system has no apt to fetch $1 with; use --host-kernel, or --kernel FILE"
	[[ $1 =~ ^[a-z0-9][a-z0-9.+-]+$ ]] || fail "\"$1\" is not the name of a package"
	echo "Fetching $1"
	# Debian drops old kernels, so stale package lists name one that is gone.
	download "$1" || { "$here/apt.sh" update && download "$1"; } ||
		fail "apt cannot fetch $1; \`apt-cache search ^linux-image\` lists the kernels that it knows"
	for package in "$draft"/*.deb; do
		dpkg-deb -x "$package" "$draft/root"
	done
	find_newest_kernel "$draft/root" ||
		fail "The package $1 has no kernel with modules; \`apt-cache search ^linux-image\` lists those that do"
}

# The running kernel may be gone from the disk after an upgrade, and a container never had it.
choose_host() {
	find_kernel '' "$(uname -r)" || find_newest_kernel '' ||
		fail "This host has no kernel in /usr/lib/modules/VERSION/vmlinuz or /boot/vmlinuz-VERSION;" \
			"install one, or name one with --kernel FILE or --kernel-package NAME"
	local package=linux-image-${module_dir##*/}
	if [ ! -r "$image" ] && apt_depends "$package" >/dev/null; then
		echo "Only root may read the host's kernel $image, so its package is used"
		choose_package "$package"
	else
		echo "Using the host's kernel $image"
	fi
}

choose_flavour() {
	if grep -qsx ID=debian /etc/os-release || apt_depends "$1" >/dev/null; then
		choose_package "$1"
	else
		echo "This system does not have Debian's $1"
		choose_host
	fi
}

# Finds the modules of an image that the user names. They may be beside the image, where `blkvm setup` leaves
# them, in the root tree that has the image in its /boot, or on the host.
find_modules() {
	local folder
	folder=$(dirname "$image")
	for module_dir in "$folder/../$version" {"$folder","$folder"/..,}{/usr,}/lib/modules/"$version"; do
		[ ! -e "$module_dir/modules.builtin" ] || return 0
	done
	module_dir=''
}

copy_modules() {
	local copy=$draft/lib/modules/$version sample built_for
	[ -e "$module_dir/modules.builtin" ] ||
		fail "$module_dir has no modules.builtin; name the folder that is called lib/modules/$version"
	if [[ $module_dir == "$draft"/* ]]; then
		mv "$module_dir" "$copy"
	else
		mkdir "$copy"
		# The host's modules may be removed by its next upgrade, so copy them. Leave out the large
		# headers, and Fedora's System.map, which only root may read.
		find -H "$module_dir" -mindepth 1 -maxdepth 1 \( -xtype d -o -name 'modules.*' \) ! -name build \
			! -name source -exec cp -RH --no-preserve=mode -t "$copy" {} +
	fi
	# Debian's kmod cannot read gzip.
	find "$copy" -name '*.ko.gz' -type f -exec gzip -d {} +
	sample=$(find "$copy" -path '*/kernel/*' -name '*.ko*' -type f -print -quit)
	if [ -n "$sample" ] && built_for=$(modinfo -F vermagic "$sample") && [ "${built_for%% *}" != "$version" ]; then
		fail "The modules in $module_dir are for Linux ${built_for%% *}, but the kernel is $version"
	fi
	depmod -b "$draft" "$version"
}

mkdir -p "$dir"
draft=$(mktemp -d "$dir/draft.XXXXXX")
trap 'rm -rf "$draft"' EXIT

case $source in
cloud) choose_flavour linux-image-cloud-amd64 ;;
generic) choose_flavour linux-image-amd64 ;;
host) choose_host ;;
package) choose_package "$3" ;;
file) image=$(realpath -m -- "$3") module_dir=${4:+$(realpath -m -- "$4")} ;;
*) fail "usage: $0 cloud|generic|host|package|file DIR ..." ;;
esac

[ -f "$image" ] || fail "There is no file $image"
[ -r "$image" ] || fail "You may not read $image; Ubuntu, for one, lets only root read its kernels." \
	"Copy it with \`sudo install -m 644\`, and name the copy with --kernel FILE"
version=$(version_of "$image")
[ -n "$version" ] || fail "$image is not an x86 Linux kernel: expected a bzImage or an ELF vmlinux"
[ -n "$module_dir" ] || find_modules
cp "$image" "$draft/vmlinuz"
mkdir -p "$draft/lib/modules"
[ -z "$module_dir" ] || copy_modules

[ ! -e "$dir/lib" ] || mv "$dir/lib" "$draft/former"
mv -t "$dir" "$draft/lib" "$draft/vmlinuz"
