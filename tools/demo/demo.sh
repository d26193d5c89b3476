#!/bin/bash
# Usage: demo.sh BIN_DIR KERNEL INITRAMFS
# A guest writes files; its node is destroyed; a second node serves them from the store alone.
# Everything lives in one temporary folder, which is removed at the end.
set -euo pipefail
PATH=$(realpath "$1"):$PATH:/usr/sbin:/sbin
kernel=$(realpath "$2") initramfs=$(realpath "$3")
work=$(mktemp -d /tmp/blkd-demo.XXXXXX)
daemon=

# Having /dev/kvm is not enough: without the CPU's vmx or svm, KVM is slower than QEMU's emulation.
vmm=QEMU
if grep -qwE 'vmx|svm' /proc/cpuinfo && [ -r /dev/kvm ] && [ -w /dev/kvm ]; then
	vmm=blkvm
fi

kill_node() {
	[ -z "$daemon" ] || { kill -KILL "$daemon" && wait "$daemon"; } 2>/dev/null || true
	daemon=
}

finish() {
	local status=$?
	kill_node
	[ $status = 0 ] || { echo "The demo failed. The nodes logged:" && cat "$work"/*.log; } >&2
	rm -rf "$work"
}

heading() {
	printf '\n== %s\n' "$1"
}

show() {
	echo "\$ $*"
	"$@"
}

start_node() {
	local command=(blkd --node "$1" --data-dir "$1" --store "file://$work/store" --cache-size 256M)
	export BLKD_SOCKET=$work/$1.sock
	echo "\$ ${command[*]} &"
	setpriv --pdeathsig KILL "${command[@]}" 2>"$1.log" &
	daemon=$!
	until blkctl status >/dev/null 2>&1; do
		kill -0 "$daemon"
		sleep 0.05
	done
}

boot_guest() {
	local cmdline="console=ttyS0 loglevel=0 panic=-1 no_timer_check step=$2" command

	if [ $vmm = blkvm ]; then
		command=(blkvm run --cpus 2 --memory 256M --disk "$1"
			--kernel "$kernel" --initrd "$initramfs" --cmdline "$cmdline")
	else
		command=(qemu-system-x86_64 -accel tcg -cpu max -smp 2 -m 256M
			-nodefaults -display none -no-reboot -serial stdio
			-object "memory-backend-memfd,id=memory,size=256M,share=on" -numa "node,memdev=memory"
			-chardev "socket,id=disk,path=$1" -device "vhost-user-blk-pci,chardev=disk"
			-kernel "$kernel" -initrd "$initramfs" -append "$cmdline")
	fi
	timeout --foreground 300 "${command[@]}" </dev/null | tee console.txt | sed -u 's/\r$//; s/^/guest| /'
	grep -q "^All is well" console.txt
}

trap finish EXIT
cd "$work"

heading "Node one starts, with a folder standing in for S3, and imports an empty filesystem"
start_node one
mke2fs -q -t ext4 empty.raw 1G >/dev/null
show blkctl import sandbox empty.raw
show blkctl attach sandbox --path "$work/disk-one.sock"

heading "A Linux guest boots under $vmm and writes files"
boot_guest disk-one.sock write
show blkctl checkpoint sandbox

heading "Node one is destroyed: SIGKILL, and its data directory deleted"
kill_node
show rm -r one

heading "Node two, which has only the store, takes the disk over"
start_node two
show blkctl list
show blkctl attach sandbox --force --path "$work/disk-two.sock"

heading "A new guest finds the files"
boot_guest disk-two.sock read
show blkctl status
