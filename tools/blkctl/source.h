/* Turns the input of `blkctl import` into the bytes of a raw disk. */
#pragma once

#include "client/sniff.h"
#include "tools/blkctl/tool.h"

enum {
	/* A decompressor, and the child that replays the first bytes of a pipe to it. */
	SOURCE_TOOLS_MAX = 2
};

struct source {
	const char *name; /* for messages */
	int fd;
	bool seekable;	     /* if so, fd starts at offset 0, and unread_len is 0 */
	uint64_t size_bytes; /* known only if seekable */
	uint8_t first_bytes[SNIFF_BYTES];
	size_t unread_len;		     /* for a pipe: how much of first_bytes comes before fd's data */
	struct tool tools[SOURCE_TOOLS_MAX]; /* the processes that feed the pipe */
	size_t tool_count;
};

/*
 * If format is "", it is recognised from the content. For a folder or a tar file, size_bytes is the size of
 * the filesystem to make, or 0 to fit the contents.
 */
int source_open(struct source *source, const char *path, const char *format, uint64_t size_bytes,
		struct err *err);
/* Returns fewer bytes than len only at the end of the input. There it fails if a decompressor has failed. */
ssize_t source_read(struct source *source, void *out, size_t len, struct err *err);

/* The converters that source.c uses. Each writes a raw image to raw_path. */
int convert_container(const struct source *source, const char *format, const char *raw_path, struct err *err);
int convert_folder(const char *folder, uint64_t size_bytes, const char *raw_path, struct err *err);
int convert_tar(int fd, uint64_t size_bytes, const char *raw_path, struct err *err);
