#!/bin/sh
# The first process of a test's guest. Runs each line that arrives on the second serial port, and answers
# with its output and its exit status. With root=DEVICE, it first moves to the copy of itself on that disk.
export PATH=/bin
# Under systemd it is a service, and finds these mounted.
if [ $$ = 1 ]; then
	mount -t proc proc /proc
	mount -t sysfs sysfs /sys
	mount -t devtmpfs devtmpfs /dev
fi

if [ -z "${ON_DISK:-}" ]; then
	# Linux uses the clock source tsc-early until it has corrected its first estimate of the TSC's rate,
	# which is poor on a busy host. If KVM is loaded before then, it keeps the wrong rate, and the timers
	# of its guests fire late by this kernel's whole uptime.
	if grep -q kvm /load-modules; then
		while grep -q tsc-early /sys/devices/system/clocksource/clocksource0/current_clocksource; do
			sleep 0.1
		done
	fi
	sh /load-modules
	if grep -q 9p /proc/filesystems; then
		mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /mnt
		for folder in dev proc sys; do mount --bind /$folder /mnt/$folder; done
		mkdir /dev/pts /dev/shm
		mount -t devpts devpts /mnt/dev/pts
		mount -t tmpfs tmpfs /mnt/dev/shm
		mount -t cgroup2 cgroup2 /mnt/sys/fs/cgroup
		ip link set lo up
	fi
	root=$(sed -n 's/.*root=\([^ ]*\).*/\1/p' /proc/cmdline)
	if [ -n "$root" ]; then
		mount -t ext4 "$root" /mnt && umount /proc /sys && ON_DISK=1 exec switch_root /mnt /init
		poweroff -f
	fi
fi

exec </dev/ttyS1 >/dev/ttyS1
stty raw -echo
printf '\001%d\002' 0
while read -r line; do
	sh -c "$line" </dev/null 2>&1
	printf '\001%d\002' $?
done
