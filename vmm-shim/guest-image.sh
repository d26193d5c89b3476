#!/bin/bash
# Usage: guest-image.sh DIR cloud|generic|keep 'MODULE...'
# The work of `blkvm setup`: puts Debian's kernel in DIR/vmlinuz, and the agent, busybox and the modules in
# DIR/initrd.cpio. The build puts the agent and the scripts that this one calls beside it.
set -euo pipefail
here=$(dirname "$0")
dir=$1 flavour=$2 extra_modules=$3
PATH=$PATH:/usr/sbin:/sbin

for tool in busybox cpio depmod dpkg-deb; do
	command -v $tool >/dev/null && continue
	echo "blkvm: setup needs $tool; on Debian: apt-get install busybox-static cpio kmod" >&2
	exit 1
done
if [ "$flavour" != keep ]; then
	"$here/kernel.sh" "$flavour" "$dir"
elif [ ! -e "$dir/vmlinuz" ]; then
	echo "blkvm: there is no kernel in $dir to keep" >&2
	exit 1
fi

trap 'rm -f "$dir/initrd.$$"' EXIT
"$here/initramfs.sh" "$dir/initrd.$$" "$dir" "$here/agent" \
	"virtio_mmio virtio_blk vmw_vsock_virtio_transport virtio_net virtio_balloon ext4 $extra_modules"
mv "$dir/initrd.$$" "$dir/initrd.cpio"
echo "The kernel and the initramfs are in $dir"
