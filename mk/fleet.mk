# What only the fleet's soaks and benchmarks need.

ASAN_ONLY += %/test_warm %/test_hot %/test_place %/test_retention %/test_beside_gc %/test_templates %/test_audiences
ASAN_ONLY += %/test_first_boot %/test_boot_set %/test_peer_choice %/test_discovery
ASAN_ONLY += %/test_regions %/test_extender
# Eight instrumented daemons would measure the machine, not the protocol.
RELEASE_ONLY += %/long_eight_nodes

# Its nodes run under nested emulation.
RELEASE_ONLY += %/long_failover
$(RESULTS)/release/tests/fleet/long_failover.result: build/guest/kvm.cpio build/blkvm-guest/cloud/initrd.cpio

.PHONY: setup-kubernetes setup-boot

test-long: setup-kubernetes

setup-kubernetes: setup
	@tools/setup/conda.sh build/tools kube-scheduler:kubernetes-server etcd:etcd \
		build/tools/bin/kubectl:kubernetes-client

bench: $(if $(filter-out debian bench_debian,$(BENCH)),,setup-boot)

setup-boot: setup
	@tools/setup/packages.sh boot
	@[ -e build/fleet/debian.img.tar ] || tools/setup/debian-root.sh build/fleet/debian.img
	+@$(SUBMAKE) build/guest/plain.cpio

# bench_extender compares with the first release.
bench: $(if $(filter-out extender bench_extender,$(BENCH)),,build/first-release/built)
