# Sanitizers would count their own memory.
RELEASE_ONLY += %/test_footprint %/test_heap %/test_gc_heap
ASAN_ONLY += %/test_frames %/test_incremental_gc

NEEDS_scale := build/guest/fio.cpio
