/* Turns the input of `blkctl import` into the bytes of a raw disk. */
#pragma once

#include "tools/blkctl/oci/image.h"

/* The command's options. A text that was not given is "". */
struct source_options {
	const char *format, *image;
	uint64_t size_bytes; /* or 0 */
};

struct source {
	struct source_options options;
	const char *name;	/* for messages */
	struct file_range file; /* its length is known only if `seekable` */
	bool seekable;
	struct file_stream input; /* the bytes of `file` */
	struct stream *plain;	  /* what they decompress to, or NULL */
	uint64_t offset_bytes;	  /* how far the disk has been read */
	struct image image;	  /* empty unless the input is a container image */
};

/* path may also be "-" or docker://NAME. Close the source even if this fails. */
int source_begin(struct source *source, const char *path, struct source_options options, struct err *err);
void source_end(struct source *source);
#define AUTO_SOURCE __attribute__((cleanup(source_end)))

/*
 * Reads the disk's next bytes, passing over any hole before them. They end at source->offset_bytes. Returns 0
 * at the end of the disk, and fails if the disk is too large or cut short.
 */
ssize_t source_read(struct source *source, void *out, size_t len, struct err *err);
/* The disk's size if it is known beforehand, or else 0. */
uint64_t source_size_bytes(const struct source *source);
/* Starts again at the first byte. Only for a container image. */
void source_rewind(struct source *source);
