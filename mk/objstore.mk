# Build settings for objstore/, and the SeaweedFS server that its long test needs.

# libdeflate computes the CRC32 that goes with each PUT, several times as fast as zlib.
LDLIBS += -ldeflate

.PHONY: setup-seaweedfs

test-long: setup-seaweedfs

setup-seaweedfs: setup
	@tools/setup/conda.sh build/tools weed:seaweedfs
