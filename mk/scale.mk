# Sanitizers would count their own memory.
RELEASE_ONLY += %/test_footprint %/test_heap
ASAN_ONLY += %/test_frames

NEEDS_scale := build/guest/fio.cpio
