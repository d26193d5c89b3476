/* Turns a header that libarchive has parsed into a file's attributes. */
#include <archive_entry.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <string.h>

#include "tools/blkctl/rootfs/inputs.h"

struct acl_item {
	uint16_t tag, bits;
	uint32_t id;
};

static uint16_t linux_tag(int tag)
{
	switch (tag) {
	case ARCHIVE_ENTRY_ACL_USER_OBJ:
		return ACL_USER_OBJ;
	case ARCHIVE_ENTRY_ACL_USER:
		return ACL_USER;
	case ARCHIVE_ENTRY_ACL_GROUP_OBJ:
		return ACL_GROUP_OBJ;
	case ARCHIVE_ENTRY_ACL_GROUP:
		return ACL_GROUP;
	case ARCHIVE_ENTRY_ACL_MASK:
		return ACL_MASK;
	default:
		return ACL_OTHER;
	}
}

static int compare_acl_items(const void *a, const void *b)
{
	const struct acl_item *left = a, *right = b;

	return compare_u64((uint64_t)left->tag << 32 | left->id, (uint64_t)right->tag << 32 | right->id);
}

/*
 * Converts an ACL that was stored as text, as `tar --acls` does. A user or group that has only a name is left
 * out, because its number is known only on the machine that wrote the archive.
 */
static int read_text_acl(struct archive_entry *entry, int wanted_type, const char *xattr_name,
			 struct attributes *out, struct err *err)
{
	VEC(struct acl_item) items = { 0 };
	AUTO_BUF struct buf value = { 0 };
	int type, bits, tag, id;
	const char *name;

	if (archive_entry_acl_reset(entry, wanted_type) == 0)
		return 0;
	while (archive_entry_acl_next(entry, wanted_type, &type, &bits, &tag, &id, &name) == 0)
		if (id >= 0 || (tag != ARCHIVE_ENTRY_ACL_USER && tag != ARCHIVE_ENTRY_ACL_GROUP))
			vec_push(&items, (struct acl_item){ linux_tag(tag), (uint16_t)bits, (uint32_t)id });
	vec_sort(&items, compare_acl_items);
	buf_put_u32(&value, POSIX_ACL_XATTR_VERSION);
	for (size_t i = 0; i < items.len; i++) {
		buf_put_u16(&value, items.items[i].tag);
		buf_put_u16(&value, items.items[i].bits);
		buf_put_u32(&value, items.items[i].id);
	}
	free(items.items);
	return attributes_set_xattr(out, xattr_name, value.data, value.len, err);
}

/* An ACL may be stored both as text and as an xattr. The xattr has every number, so it is set last. */
static int read_xattrs(struct archive_entry *entry, bool is_layer, struct attributes *out, struct err *err)
{
	const char *name;
	const void *value;
	size_t len;
	int rc = read_text_acl(entry, ARCHIVE_ENTRY_ACL_TYPE_ACCESS, XATTR_ACCESS_ACL, out, err);

	if (rc == 0)
		rc = read_text_acl(entry, ARCHIVE_ENTRY_ACL_TYPE_DEFAULT, XATTR_DEFAULT_ACL, out, err);
	archive_entry_xattr_reset(entry);
	while (rc == 0 && archive_entry_xattr_next(entry, &name, &value, &len) == 0)
		/* In a layer, an SELinux label is that of the machine that built the image. */
		if (!is_layer || strcmp(name, "security.selinux") != 0)
			rc = attributes_set_xattr(out, name, value, len, err);
	return rc;
}

int read_tar_attributes(struct archive_entry *entry, bool is_layer, struct attributes *out, struct err *err)
{
	out->mode = archive_entry_mode(entry) & (S_IFMT | ALLPERMS);
	out->uid = archive_entry_uid(entry);
	out->gid = archive_entry_gid(entry);
	out->mtime = (struct timespec){ archive_entry_mtime(entry), archive_entry_mtime_nsec(entry) };
	if (S_ISREG(out->mode))
		out->size_bytes = (uint64_t)archive_entry_size(entry);
	if (S_ISLNK(out->mode)) {
		out->mode |= ACCESSPERMS;
		out->target = str_dup(archive_entry_symlink(entry) ?: "");
	}
	if (S_ISCHR(out->mode) || S_ISBLK(out->mode)) {
		out->device_major = (uint32_t)MIN(archive_entry_rdevmajor(entry), UINT32_MAX);
		out->device_minor = (uint32_t)MIN(archive_entry_rdevminor(entry), UINT32_MAX);
	}
	return read_xattrs(entry, is_layer, out, err);
}
