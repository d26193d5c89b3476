# The tests of the ext4 writer, which has no threads.
ASAN_ONLY += tests/rootfs/%
NEEDS_rootfs = build/guest/plain.cpio
