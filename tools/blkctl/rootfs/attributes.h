/* What a file has besides its names and data, and the rules by which Linux would accept it on ext4. */
#pragma once

#include <sys/stat.h>

#include "base/err.h"
#include "base/mem.h"

#define XATTR_ACCESS_ACL "system.posix_acl_access"
#define XATTR_DEFAULT_ACL "system.posix_acl_default"

struct xattr {
	char *name;
	uint8_t *value;
	size_t len;
};

/* It owns its target and its xattrs. */
struct attributes {
	mode_t mode; /* with the type */
	uint32_t device_major, device_minor;
	int64_t uid, gid;
	struct timespec mtime;
	uint64_t size_bytes;	  /* of a regular file */
	char *target;		  /* of a symlink */
	VEC(struct xattr) xattrs; /* sorted by name */
};

void attributes_free(struct attributes *attributes);
#define AUTO_ATTRIBUTES __attribute__((cleanup(attributes_free)))

/* Fails unless ext4 can hold the type, owner, size, target and device number. */
int attributes_check(const struct attributes *attributes, struct err *err);
/*
 * Acts as setxattr does, so the mode must be set first, and an access ACL changes it. An xattr that Linux
 * does not know, or does not allow on this type of file, is left out.
 */
int attributes_set_xattr(struct attributes *attributes, const char *name, const void *value, size_t len,
			 struct err *err);
/* An upper bound on the room that the xattrs take in ext4. */
size_t attributes_xattr_bytes(const struct attributes *attributes);
uint64_t attributes_digest(const struct attributes *attributes, uint64_t seed);
