/* Turns whatever is to be imported into the bytes of a raw disk. */
#pragma once

#include "client/sniff.h"
#include "tools/blkctl/tool.h"

enum {
	SOURCE_TOOLS_MAX = 2
};

struct source {
	const char *name; /* for messages */
	int fd;
	bool seekable;	     /* then it is at offset 0, and nothing is held back in `head` */
	uint64_t size_bytes; /* if seekable */
	uint8_t first_bytes[SNIFF_BYTES];
	size_t unread_len;		     /* of a pipe: bytes that come before what fd yields */
	struct tool tools[SOURCE_TOOLS_MAX]; /* that feed the pipe */
	size_t tool_count;
};

/* format is "" to tell it by content. size_bytes is that of a filesystem to be made, or 0 to fit. */
int source_open(struct source *source, const char *path, const char *format, uint64_t size_bytes,
		struct err *err);
/* Returns fewer bytes than len only at the end, and fails there if a decompressor did. */
ssize_t source_read(struct source *source, void *out, size_t len, struct err *err);

/* What source.c is built from. Each makes the raw image at raw_path. */
int convert_container(const struct source *source, const char *format, const char *raw_path, struct err *err);
int convert_folder(const char *folder, uint64_t size_bytes, const char *raw_path, struct err *err);
int convert_tar(int fd, uint64_t size_bytes, const char *raw_path, struct err *err);
