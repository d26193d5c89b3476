# The tests of the ext4 writer, which has no threads.

NEEDS_rootfs = build/guest/plain.cpio
ASAN_ONLY += tests/rootfs/%
# It runs up to the real limits, which takes the sanitizers several times as long.
RELEASE_ONLY += tests/rootfs/test_bombs
