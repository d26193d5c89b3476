#!/bin/sh
# The first process of the demo's guests. The kernel's command line sets $step to "write" or "read".
export PATH=/bin
mount -t devtmpfs devtmpfs /dev
sh /load-modules

write_files() {
	echo "Written by the guest of node one, on Linux $(uname -r)." >hello.txt &&
		dd if=/dev/urandom of=random.bin bs=1M count=16 2>/dev/null &&
		sha256sum hello.txt random.bin >SHA256SUMS && ls -l
}

read_files() {
	ls -l && cat hello.txt && sha256sum -c SHA256SUMS
}

mount -t ext4 /dev/vda /mnt && (cd /mnt && "${step:?}_files") && umount /mnt && echo "All is well."
poweroff -f
