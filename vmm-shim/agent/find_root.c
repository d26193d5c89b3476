/*
 * Chooses the root's device: the one that root= names, or else the first disk or the best of its partitions.
 * The root stays in memory only if nothing on that disk is recognised. In any other doubt the boot fails.
 */
#include <err.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "vmm-shim/agent/agent.h"
#include "vmm-shim/agent/drive.h"
#include "vmm-shim/agent/superblock.h"

#define FIRST_DISK "/dev/vda"

enum tag {
	TAG_UUID,
	TAG_LABEL,
	TAG_PARTUUID,
	TAG_PARTLABEL,
	TAGS
};

static const char *const tag_prefixes[TAGS] = { "UUID=", "LABEL=", "PARTUUID=", "PARTLABEL=" };

static struct device partition_device(const char *disk, unsigned number)
{
	struct device device;

	snprintf(device.path, sizeof(device.path), "%.16s%.0u", disk, number);
	return device;
}

static int read_table(const char *path, struct partition_table *out, struct err *err)
{
	struct drive disk;
	int rc = drive_open(path, O_RDONLY | O_DIRECT, &disk, err);

	if (rc == 0)
		rc = drive_read_table(&disk, out, err);
	cleanup_close(&disk.fd);
	return rc < 0 ? err_prefix(err, "%s", path) : 0;
}

/* Asks the kernel, which has looked already, so that a disk with no partitions costs no read. */
static bool has_partitions(const char *disk)
{
	AUTO_FREE char *pattern = str_format("%s[0-9]*", disk);

	return agent_count_matches(pattern) > 0;
}

static bool has_tag(const char *path, const struct partition *partition, enum tag tag, const char *value)
{
	struct superblock found;

	if (tag == TAG_PARTUUID || tag == TAG_PARTLABEL)
		return (tag == TAG_PARTUUID ? strcasecmp(partition->uuid, value)
					    : strcmp(partition->label, value)) == 0;
	found = superblock_read(path);
	return (tag == TAG_UUID ? strcasecmp(found.uuid, value) : strcmp(found.label, value)) == 0;
}

static bool find_on_disk(const char *disk, enum tag tag, const char *value, struct device *out)
{
	AUTO_PARTITION_TABLE struct partition_table table = { 0 };
	struct err err;

	if (has_partitions(disk) && read_table(disk, &table, &err) < 0)
		warnx("%s", err.text);
	if (!table.list.len)
		vec_push(&table.list, (struct partition){ 0 });
	for (size_t i = 0; i < table.list.len; i++) {
		*out = partition_device(disk, table.list.items[i].number);
		if (has_tag(out->path, &table.list.items[i], tag, value))
			return true;
	}
	return false;
}

/* Forks of one image have the same ids, so the order matters: the earliest disk wins. */
static int find_by_tag(enum tag tag, const char *value, struct device *out, struct err *err)
{
	glob_t disks = { 0 };
	bool is_found = false;

	glob("/dev/vd[a-z]", 0, NULL, &disks);
	for (size_t i = 0; value[0] && !is_found && i < disks.gl_pathc; i++)
		is_found = find_on_disk(disks.gl_pathv[i], tag, value, out);
	globfree(&disks);
	if (is_found)
		return 0;
	return err_set(err, -ENOENT, "cannot find the root: no %s has %s%s",
		       tag == TAG_UUID || tag == TAG_LABEL ? "ext4, xfs or btrfs filesystem" : "partition",
		       tag_prefixes[tag], value);
}

static int find_named(const char *name, struct device *out, struct err *err)
{
	if (name[0] == '/' && STR_SET(out->path, name))
		return 0;
	for (enum tag tag = 0; tag < TAGS; tag++) {
		if (str_starts(name, tag_prefixes[tag]))
			return find_by_tag(tag, name + strlen(tag_prefixes[tag]), out, err);
	}
	return err_set(
		err, -EINVAL,
		"root=%s is not understood; give a device such as /dev/vda2, or UUID=, LABEL=, PARTUUID= "
		"or PARTLABEL=",
		name);
}

/* Tries each partition that may be the root. The error says what was wrong with each. */
static int find_by_looking(const struct partition_table *table, struct device *out, struct err *err)
{
	AUTO_BUF struct buf findings = { 0 };

	for (size_t i = 0; i < table->list.len; i++) {
		struct err problem = { .text = "its type is not that of a root" };

		*out = partition_device(FIRST_DISK, table->list.items[i].number);
		if (table->list.items[i].role != ROLE_OTHER && agent_try_root(out->path, &problem) == 0)
			return 0;
		buf_printf(&findings, "\n  %s: %s", out->path, problem.text);
	}
	return err_set(err, -ENOENT,
		       "cannot find the root among the partitions of " FIRST_DISK ROOT_REMEDY "%s",
		       findings.len ? (char *)findings.data : "");
}

static int find_among_partitions(const struct partition_table *table, struct device *out, struct err *err)
{
	size_t candidates = 0;

	for (size_t i = 0; i < table->list.len; i++) {
		const struct partition *partition = &table->list.items[i];

		if (partition->role != ROLE_OTHER) {
			*out = partition_device(FIRST_DISK, partition->number);
			candidates++;
		}
		if (partition->role == ROLE_ROOT_X86_64)
			return 0;
	}
	return candidates == 1 ? 0 : find_by_looking(table, out, err);
}

static int mount_unnamed(struct device *out, struct err *err)
{
	AUTO_PARTITION_TABLE struct partition_table table = { 0 };
	int rc = 0;

	*out = partition_device(FIRST_DISK, 0);
	if (has_partitions(FIRST_DISK))
		rc = read_table(FIRST_DISK, &table, err);
	if (rc == 0 && table.list.len)
		rc = find_among_partitions(&table, out, err);
	if (rc == 0)
		rc = agent_mount_root(out->path, err);
	if (rc == 0)
		return 1;
	if (!device_is_unformatted(FIRST_DISK))
		return rc;
	warnx(FIRST_DISK " has no filesystem, so the root is in memory and is not kept");
	return 0;
}

int agent_find_root(struct device *out, struct err *err)
{
	const char *name = agent_option("root");
	int rc;

	if (!name)
		return access(FIRST_DISK, F_OK) == 0 ? mount_unnamed(out, err) : 0;
	if (strcmp(name, "none") == 0)
		return 0;
	rc = find_named(name, out, err);
	if (rc == 0)
		rc = agent_mount_root(out->path, err);
	return rc < 0 ? rc : 1;
}
