/* Writes tar archives in memory. It is not libarchive, so it also writes what libarchive would refuse to. */
#pragma once

#include "base/wire.h"

/* A record of a pax header, such as "SCHILY.xattr.user.a" or "GNU.sparse.map". */
struct tar_record {
	const char *key;
	const void *value;
	size_t len; /* 0 if the value is a string */
};

struct tar_entry {
	const char *path;
	char type;	    /* a type flag of <tar.h>; a regular file by default */
	unsigned mode;	    /* 0644 by default, and 0755 for a folder */
	const char *target; /* of a symlink or a hard link */
	const void *data;
	uint64_t len; /* 0 if data is a string; without data, only the header is written */
	uint64_t uid, gid;
	const char *mtime; /* seconds as pax writes them, such as "-5" or "1.25"; by default, TAR_MTIME */
	unsigned major, minor;
	struct tar_record records[4];
};

#define TAR_MTIME 1700000000

void tar_put(struct buf *tar, const struct tar_entry *entry);
/* Appends the two blocks of zeroes that close an archive. */
void tar_end(struct buf *tar);

#define TAR_PUT(tar, ...) tar_put(tar, &(struct tar_entry){ __VA_ARGS__ })
