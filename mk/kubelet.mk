# What tests/fleet/kubelet.h needs. These programs are only unpacked here, and run only in a guest.

.PHONY: setup-kubelet
test-long: setup-kubelet

setup-kubelet: setup-kubernetes
	@tools/setup/packages.sh image
	@tools/setup/conda.sh build/tools build/tools/bin/kubelet:kubernetes-node
	@tools/setup/unpack.sh build/tools containerd,containerd-shim-runc-v2,ctr containerd
	@tools/setup/unpack.sh build/tools runc runc
	@tools/setup/unpack.sh build/tools ptp,host-local,loopback containernetworking-plugins

build/guest/kubelet.cpio: GUEST_KERNEL := build/kernel/generic/vmlinuz
build/guest/kubelet.cpio: GUEST_MODULES += kvm_amd tun virtio_net veth overlay
build/guest/kubelet.cpio: tests/guest/init.sh tools/setup/initramfs.sh build/kernel/generic/vmlinuz
	@$(call initramfs)

RELEASE_ONLY += %/long_kubelet
$(RESULTS)/release/tests/fleet/long_kubelet.result: build/guest/kubelet.cpio build/guest/plain.cpio \
	build/blkvm-guest/cloud/initrd.cpio
