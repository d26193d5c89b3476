#!/bin/bash
# Usage: guest-image.sh DIR 'MODULE...' keep|SOURCE [ARGUMENT]...
# Does the work of `blkvm setup`: puts a kernel in DIR/vmlinuz, and the agent, busybox and the modules in
# DIR/initrd.cpio. SOURCE and its arguments are passed to kernel.sh. Everything is built in a draft folder
# first, so a failure leaves DIR as it was. The agent and the other scripts are installed beside this one.
set -euo pipefail
shopt -s nullglob
here=$(dirname "$0")
dir=$(realpath -m -- "$1") source=$3
read -ra extra_modules <<<"$2"
shift 3
PATH=$PATH:/usr/sbin:/sbin
modules=() on_demand=()

fail() {
	echo "blkvm: $*" >&2
	exit 1
}

warn() {
	echo "blkvm: warning: $*" >&2
}

need_tool() {
	[ -x "$(command -v "$1")" ] || fail "setup needs the program $1; install the package $2"
}

# modprobe also knows the drivers that are built in.
has_driver() {
	modprobe -C /dev/null -d "$kernel" -S "$version" --show-depends -- "$1" >/dev/null 2>&1
}

# want_driver fail|warn MODULE CONSEQUENCE
want_driver() {
	if has_driver "$2"; then
		modules+=("$2")
	else
		"$1" "Linux $version has no driver $2, neither built in nor as a module, $3"
	fi
}

choose_modules() {
	local module other='choose another kernel'
	want_driver fail virtio_mmio "so a guest would find no device; $other"
	want_driver fail virtio_blk "so a guest would find no disk; $other"
	want_driver fail vmw_vsock_virtio_transport "so the agent could not be reached; $other"
	want_driver warn virtio_net "so guests have no network"
	want_driver warn virtio_balloon "so guests give no memory back"
	want_driver warn ext4 "so a root disk needs another filesystem"
	# These are large and slow to load, so the agent loads one only for a root that needs it.
	for module in xfs btrfs; do
		! has_driver "$module" || on_demand+=("$module")
	done
	for module in "${extra_modules[@]}"; do
		want_driver fail "$module" "but --module asks for it"
	done
}

# Whether an earlier setup made DIR. A kernel build also leaves vmlinuz and lib/modules, but no initrd.cpio.
is_from_setup() {
	local trees=("$dir"/lib/modules/*)
	[ -e "$dir/vmlinuz" ] && [ -e "$dir/initrd.cpio" ] && [ "$(ls -A "$dir/lib")" = modules ] &&
		[ ${#trees[@]} -le 1 ]
}

need_tool busybox "busybox-static (apt) or busybox (dnf, pacman)"
need_tool cpio cpio
need_tool depmod kmod
need_tool cmp diffutils
need_tool flock util-linux
if [ "$source" = keep ]; then
	[ -e "$dir/vmlinuz" ] || fail "there is no kernel in $dir to keep"
elif [ -e "$dir/lib" ] && ! is_from_setup; then
	fail "$dir/lib is not from an earlier setup, and would be replaced; choose another --dir"
fi

mkdir -p "$dir"
exec {lock}<"$dir"
flock "$lock"
draft=$(mktemp -d "$dir/draft.XXXXXX")
trap 'rm -rf "$draft"' EXIT
kernel=$dir
if [ "$source" != keep ]; then
	kernel=$draft/new
	"$here/kernel.sh" "$source" "$kernel" "$@"
fi

versions=("$kernel"/lib/modules/*)
if [ ${#versions[@]} -gt 0 ]; then
	version=${versions[0]##*/}
	choose_modules
elif [ ${#extra_modules[@]} -gt 0 ]; then
	fail "--module needs the kernel's modules; name their folder with --module-dir"
else
	warn "this kernel's modules were not found, so virtio_mmio, virtio_blk and vmw_vsock_virtio_transport" \
		"must be built in; else name the modules' folder with --module-dir"
fi
mkdir -p "$draft/new"
ON_DEMAND=${on_demand[*]} "$here/initramfs.sh" "$draft/new/initrd.cpio" "$kernel" "$here/agent" "${modules[*]}"

# Only renames are left. Ignore signals, so that the kernel and its initramfs are replaced together.
trap '' HUP INT TERM
[ "$source" = keep ] || [ ! -e "$dir/lib" ] || mv "$dir/lib" "$draft/former"
mv -f -t "$dir" "$draft"/new/*
echo "The kernel and the initramfs are in $dir"
