/*
 * Builds an ext4 filesystem in a raw file, from a folder, a tar archive or the layers of a container image.
 * It needs no root and no mount, and no name in an archive is ever used as a path on this machine.
 * docs/filesystems.md has the rules and the limits. Every call needs an err, and the C locale.
 */
#pragma once

#include <sys/types.h>

#include "base/err.h"
#include "client/image_config.h"

/* An uncompressed tar archive. */
struct tar_stream {
	/* Returns fewer bytes than len only at the end, or a negative errno. It is read up to its end. */
	ssize_t (*read)(void *arg, void *out, size_t len, struct err *err);
	void *arg;
	bool is_layer;	 /* whiteouts remove the files of earlier layers, and are not stored */
	bool is_on_disk; /* it is read from a file as it is, so it has the wider limits of a folder */
};

/* After any call has failed, and after rootfs_write, it can only be freed. */
struct rootfs;

/* size_bytes is the size of the filesystem, or 0 for a default that leaves room to work. */
int rootfs_new(uint64_t size_bytes, struct rootfs **out, struct err *err);
/* Accepts NULL. */
void rootfs_free(struct rootfs *rootfs);
int rootfs_add_tar(struct rootfs *rootfs, const struct tar_stream *tar, struct err *err);
int rootfs_add_folder(struct rootfs *rootfs, const char *folder, struct err *err);
/* Writes the filesystem to a new sparse file. config may be NULL. */
int rootfs_write(struct rootfs *rootfs, const struct image_config *config, const char *raw_path,
		 struct err *err);
