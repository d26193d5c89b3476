/*
 * Turns a tar archive into a tree of frames (channel/tree.h), and back, as it passes. Nothing touches the
 * host's files. libarchive would do the same, but its libraries take more memory than all of blkvm.
 */
#pragma once

#include <sys/types.h>

#include "base/err.h"

enum {
	TAR_BLOCK_BYTES = 512
};

/* A header in the format of POSIX's ustar. GNU's has other fields in place of `prefix`. */
struct tar_header {
	char name[100], mode[8], uid[8], gid[8], size[12], mtime[12], checksum[8], type, link[100];
	char magic[8], owners_and_devices[80], prefix[155], padding[12];
};

_Static_assert(sizeof(struct tar_header) == TAR_BLOCK_BYTES, "a header is one block");

/* The sum of the header's bytes, with spaces in place of the checksum. */
unsigned tar_checksum(const struct tar_header *header);

struct tar_source {
	/* Reads at least one byte, or returns 0 at the end. */
	ssize_t (*read)(void *arg, void *out, size_t room, struct err *err);
	void *arg;
};

/*
 * tar_read.c: sends a folder that holds the archive's entries. It knows the ustar, pax and GNU formats, skips
 * devices and FIFOs, and refuses hard links and sparse files.
 */
int tar_to_tree(const struct tar_source *source, int fd, struct err *err);

struct tar_sink {
	int (*write)(void *arg, const void *data, size_t len, struct err *err);
	void *arg;
};

/*
 * tar_write.c: receives a folder, and writes its contents in GNU's format. The sender is not trusted: no name
 * leads outside the folder or comes twice, so none lies below a link, and there are no set-id bits.
 */
int tar_from_tree(int fd, const struct tar_sink *sink, struct err *err);
