/* The values of the limits, and the messages that name them. docs/filesystems.md lists them for users. */
#include "tools/blkctl/rootfs/quota.h"

#include "base/units.h"

/* A large image has some hundred thousand files. Each costs about 300 bytes of memory. */
#define ENTRIES_MAX 2000000
#define MEMORY_BYTES_MAX (256 * MIB)
/* Allows a path like /lib -> usr/lib to be followed for every entry, many times over. */
#define LINK_STEPS_MAX (64 * MIB)
/* Several times the largest images in common use. */
#define DEFAULT_DATA_BYTES_MAX (64 * GIB)
/* Leaves room for any metadata in the largest filesystem. */
#define ON_DISK_DATA_BYTES_MAX (8 * TIB)
/* Logs such as lastlog are mostly holes, which tar stores as zeroes unless it is told otherwise. */
#define ON_DISK_ZERO_BYTES_MAX (64 * GIB)

/*
 * Input may be larger than the filesystem, because zeroes become holes and later layers replace files. The
 * margin also lets input that does not fit be read to its end, which tells the size that it needs.
 */
static uint64_t data_bytes_max(const struct quota *quota, enum resource resource)
{
	bool may_be_zeroes = quota->input_is_on_disk && resource == RESOURCE_INPUT;

	if (!quota->size_bytes)
		return quota->input_is_on_disk ? ON_DISK_DATA_BYTES_MAX : DEFAULT_DATA_BYTES_MAX;
	return 2 * quota->size_bytes + (may_be_zeroes ? ON_DISK_ZERO_BYTES_MAX : GIB);
}

static int check_data(const struct quota *quota, enum resource resource, uint64_t amount, struct err *err)
{
	uint64_t used = quota->used[resource], max = data_bytes_max(quota, resource);

	if (range_fits(used, amount, max))
		return 0;
	if (!quota->size_bytes)
		return err_set(err, -EFBIG, "the contents are over %s; give a --size that holds them",
			       size_text(max).text);
	return err_set(
		err, -EFBIG,
		"--size %s is too small: the contents are at least %s; leave it out to get a size that fits",
		size_text(quota->size_bytes).text, size_text(MAX(used + amount, amount)).text);
}

int quota_check(const struct quota *quota, enum resource resource, uint64_t amount, struct err *err)
{
	uint64_t used = quota->used[resource];

	switch (resource) {
	case RESOURCE_ENTRIES:
		if (!range_fits(used, amount, ENTRIES_MAX))
			return err_set(err, -EFBIG, "there are more than %d entries", ENTRIES_MAX);
		return 0;
	case RESOURCE_MEMORY:
		if (!range_fits(used, amount, MEMORY_BYTES_MAX))
			return err_set(err, -EFBIG, "the names, xattrs and lists of holes take more than %s",
				       size_text(MEMORY_BYTES_MAX).text);
		return 0;
	case RESOURCE_LINK_STEPS:
		if (!range_fits(used, amount, LINK_STEPS_MAX))
			return err_set(err, -ELOOP, "the paths lead through more than %s of symlinks in all",
				       size_text(LINK_STEPS_MAX).text);
		return 0;
	default:
		return check_data(quota, resource, amount, err);
	}
}

int quota_take(struct quota *quota, enum resource resource, uint64_t amount, struct err *err)
{
	int rc = quota_check(quota, resource, amount, err);

	if (rc == 0)
		quota->used[resource] += amount;
	return rc;
}
