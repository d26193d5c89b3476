# The first release, built from the git history for the tests in tests/compat.

RELEASE_COMMIT := 2dc0047b83a37ad82c1a862207f5b2da3174ca48

# A shallow clone lacks the commit, and then the tests are skipped. The lock is for builds of two variants at once.
build/first-release/built:
	@mkdir -p $(@D) && git cat-file -e $(RELEASE_COMMIT) 2>/dev/null || exit 0; \
		env -u MAKEFLAGS -u MAKELEVEL -u VARIANT flock $(@D) bash -o pipefail -ec '[ ! -e $@ ] || exit 0; \
		git archive $(RELEASE_COMMIT) | tar -x -C $(@D); \
		make -s $(JOBS) -C $(@D) CHECK_PACKAGES=no WARNINGS=-w $(addprefix build/bin/,blkd blkctl blkvm); \
		touch $@'

# The release's own agent, with the tests' kernel.
build/first-release/guest: build/first-release/built build/kernel/cloud/vmlinuz
	@[ -e $< ] || exit 0; mkdir -p $@ && ln -sfr build/kernel/cloud/vmlinuz build/kernel/cloud/lib $@ && \
		$(@D)/build/bin/blkvm setup --keep-kernel --dir $@ >/dev/null

NEEDS_compat = build/first-release/guest $(NEEDS_vmm-shim)
RELEASE_ONLY += %/long_release_sandboxes

# bench_threads compares with the release.
NEEDS_bench = build/first-release/built
