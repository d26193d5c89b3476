/* Checks the attributes that come from outside, so that libext2fs and the guest see only valid ones. */
#include "tools/blkctl/rootfs/attributes.h"

#include <linux/limits.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <string.h>

#include "base/checksum.h"
#include "base/wire.h"
#include "tools/blkctl/rootfs/quota.h"

/* Block numbers within a file have 32 bits. */
#define FILE_BYTES_MAX (UINT32_MAX * ROOTFS_BLOCK_BYTES)
/* Linux's device numbers have 12 and 20 bits. */
#define MAJOR_MAX 0xfff
#define MINOR_MAX 0xfffff
/* A file's xattrs share one block, with a header of 32 bytes and an end mark of 4. */
#define XATTRS_BYTES_MAX (ROOTFS_BLOCK_BYTES - 36)
#define XATTR_ENTRY_BYTES 16

void attributes_free(struct attributes *attributes)
{
	for (size_t i = 0; i < attributes->xattrs.len; i++) {
		free(attributes->xattrs.items[i].name);
		free(attributes->xattrs.items[i].value);
	}
	free(attributes->xattrs.items);
	free(attributes->target);
	*attributes = (struct attributes){ 0 };
}

static bool is_valid_id(int64_t id)
{
	return id >= 0 && id < UINT32_MAX;
}

int attributes_check(const struct attributes *attributes, struct err *err)
{
	mode_t mode = attributes->mode;

	if (!S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode) && !S_ISCHR(mode) && !S_ISBLK(mode) &&
	    !S_ISFIFO(mode) && !S_ISSOCK(mode))
		return err_set(err, -EINVAL, "its type is unknown");
	if (!is_valid_id(attributes->uid) || !is_valid_id(attributes->gid))
		return err_set(err, -EINVAL, "its owner or group is not a number from 0 to %u",
			       UINT32_MAX - 1);
	if (attributes->size_bytes > FILE_BYTES_MAX)
		return err_set(err, -EFBIG, "a file in ext4 must be smaller than 16 TiB");
	if (attributes->device_major > MAJOR_MAX || attributes->device_minor > MINOR_MAX)
		return err_set(err, -EINVAL, "its device number is too large for Linux");
	if (S_ISLNK(mode) && (!*attributes->target || strlen(attributes->target) >= PATH_MAX))
		return err_set(err, -EINVAL, "a symlink's target must have 1 to %d bytes", PATH_MAX - 1);
	return 0;
}

static bool is_in_namespace(const char *name, const char *prefix)
{
	return str_starts(name, prefix) && name[strlen(prefix)];
}

static bool is_allowed(mode_t mode, const char *name)
{
	if (strcmp(name, XATTR_ACCESS_ACL) == 0)
		return !S_ISLNK(mode);
	if (strcmp(name, XATTR_DEFAULT_ACL) == 0)
		return S_ISDIR(mode);
	if (is_in_namespace(name, "user."))
		return S_ISREG(mode) || S_ISDIR(mode);
	return is_in_namespace(name, "security.") || is_in_namespace(name, "trusted.");
}

/*
 * Returns the tags that an ACL has, or 0 if it is malformed, and the permission bits that it implies. Entries
 * go in the order of their tags' values, so a mask comes after the owning group, whose bits it replaces.
 */
static unsigned parse_acl(struct reader in, mode_t *permissions)
{
	const unsigned required = ACL_USER_OBJ | ACL_GROUP_OBJ | ACL_OTHER, named = ACL_USER | ACL_GROUP;
	unsigned tags = 0, previous = 0, owner = 0, group = 0, other = 0;

	if (read_u32(&in) != POSIX_ACL_XATTR_VERSION)
		return 0;
	while (in.left) {
		unsigned tag = read_u16(&in), bits = read_u16(&in), id = read_u32(&in);

		if (in.bad || bits > 7 || __builtin_popcount(tag) != 1 || tag > ACL_OTHER || tag < previous ||
		    (tag & named ? !is_valid_id(id) : tag == previous))
			return 0;
		owner = tag == ACL_USER_OBJ ? bits : owner;
		group = tag == ACL_GROUP_OBJ || tag == ACL_MASK ? bits : group;
		other = bits;
		tags |= previous = tag;
	}
	*permissions = owner << 6 | group << 3 | other;
	return (tags & required) == required && (!(tags & named) || tags & ACL_MASK) ? tags : 0;
}

static void put_xattr(struct attributes *attributes, const char *name, const void *value, size_t len)
{
	struct xattr added = { .value = mem_alloc(len + 1), .len = len }, *place;
	size_t index = 0;

	if (len)
		memcpy(added.value, value, len);
	while (index < attributes->xattrs.len && strcmp(attributes->xattrs.items[index].name, name) < 0)
		index++;
	if (index < attributes->xattrs.len && strcmp(attributes->xattrs.items[index].name, name) == 0) {
		place = &attributes->xattrs.items[index];
		added.name = place->name;
		free(place->value);
	} else {
		added.name = str_dup(name);
		vec_push(&attributes->xattrs, added);
		place = &attributes->xattrs.items[index];
		memmove(place + 1, place, (attributes->xattrs.len - 1 - index) * sizeof(*place));
	}
	*place = added;
}

int attributes_set_xattr(struct attributes *attributes, const char *name, const void *value, size_t len,
			 struct err *err)
{
	if (!is_allowed(attributes->mode, name))
		return 0;
	if (strlen(name) > XATTR_NAME_MAX)
		return err_set(err, -ENAMETOOLONG, "the name of an xattr has more than %d bytes",
			       XATTR_NAME_MAX);
	if (str_starts(name, "system.")) {
		mode_t permissions = 0;
		unsigned tags = parse_acl(reader_of(value, len), &permissions);

		if (!tags)
			return err_set(err, -EINVAL, "its ACL is malformed");
		if (strcmp(name, XATTR_ACCESS_ACL) == 0) {
			attributes->mode = (attributes->mode & ~(mode_t)ACCESSPERMS) | permissions;
			/* Without a mask, the mode says all that the ACL does. */
			if (!(tags & ACL_MASK))
				return 0;
		}
	}
	put_xattr(attributes, name, value, len);
	if (attributes_xattr_bytes(attributes) > XATTRS_BYTES_MAX)
		return err_set(err, -E2BIG, "its xattrs do not fit in the 4 KiB that ext4 has for them");
	return 0;
}

size_t attributes_xattr_bytes(const struct attributes *attributes)
{
	size_t total = 0;

	for (size_t i = 0; i < attributes->xattrs.len; i++) {
		const struct xattr *xattr = &attributes->xattrs.items[i];
		/* The namespace is stored as a number. */
		size_t name_len = strlen(strchr(xattr->name, '.') + 1);

		total += XATTR_ENTRY_BYTES + 4 * (div_round_up(name_len, 4) + div_round_up(xattr->len, 4));
	}
	return total;
}

uint64_t attributes_digest(const struct attributes *attributes, uint64_t seed)
{
	const uint64_t numbers[] = { attributes->mode,
				     attributes->device_major,
				     attributes->device_minor,
				     (uint64_t)attributes->uid,
				     (uint64_t)attributes->gid,
				     (uint64_t)attributes->mtime.tv_sec,
				     (uint64_t)attributes->mtime.tv_nsec,
				     attributes->size_bytes };
	uint64_t digest = checksum_seeded(numbers, sizeof(numbers), seed);

	if (attributes->target)
		digest = checksum_seeded(attributes->target, strlen(attributes->target), digest);
	for (size_t i = 0; i < attributes->xattrs.len; i++) {
		const struct xattr *xattr = &attributes->xattrs.items[i];

		digest = checksum_seeded(xattr->name, strlen(xattr->name), digest);
		digest = checksum_seeded(xattr->value, xattr->len, digest);
	}
	return digest;
}
