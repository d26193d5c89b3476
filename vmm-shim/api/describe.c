/*
 * Each request's body is read by a table of its fields (fields.h) into a copy, and then applied to the spec.
 */
#include "vmm-shim/api/describe.h"

#include <netinet/ether.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/diag.h"
#include "base/mem.h"
#include "vmm-shim/api/fields.h"

enum {
	MAC_TEXT_BYTES = 18
};

#define NO_SMT "the guest sees each vCPU as a core"
#define LIMIT_THE_TAP "tc limits a tap device"

static int read_machine(struct vm_spec *spec, json_t *body, bool whole, struct err *err)
{
	uint64_t cpus = spec->cpu_count, mib = spec->memory_bytes / MIB;
	const struct field fields[] = {
		{ FIELD_NUMBER("vcpu_count", &cpus, 1, VM_CPUS_MAX), .required = whole },
		{ FIELD_NUMBER("mem_size_mib", &mib, 1, VM_MEMORY_MAX / MIB), .required = whole },
		{ "smt", .only = "false", .warning = NO_SMT },
		{ "ht_enabled", .only = "false", .warning = NO_SMT },
		{ "track_dirty_pages", .only = "false",
		  .warning = "`blkvm snapshot` tracks changed pages by itself" },
		{ "huge_pages", .only = "\"None\"" },
		{ "cpu_template", .only = "\"None\"",
		  .remedy = "The option --cpu chooses the guest's CPU features" },
		{ 0 },
	};
	int rc = fields_read(body, fields, err);

	if (rc < 0)
		return rc;
	if (mib * MIB < spec->balloon.target_bytes)
		return err_set(err, -EINVAL, "mem_size_mib must not be less than the balloon's amount_mib");
	spec->cpu_count = (unsigned)cpus;
	spec->memory_bytes = mib * MIB;
	return 0;
}

int describe_put_machine(struct vm_spec *spec, const char *id, json_t *body, struct err *err)
{
	(void)id;
	return read_machine(spec, body, true, err);
}

int describe_patch_machine(struct vm_spec *spec, const char *id, json_t *body, struct err *err)
{
	(void)id;
	return read_machine(spec, body, false, err);
}

int describe_put_boot_source(struct vm_spec *spec, const char *id, json_t *body, struct err *err)
{
	struct vm_spec next = VM_SPEC_DEFAULT;
	const struct field fields[] = {
		{ FIELD_TEXT("kernel_image_path", next.kernel), .required = true },
		{ FIELD_TEXT("initrd_path", next.initrd) },
		{ FIELD_TEXT("boot_args", next.cmdline) },
		{ 0 },
	};
	int rc = fields_read(body, fields, err);

	(void)id;
	if (rc < 0)
		return rc;
	STR_SET(spec->kernel, next.kernel);
	STR_SET(spec->initrd, next.initrd);
	STR_SET(spec->cmdline, next.cmdline);
	return 0;
}

static int check_id(const char *field, const char *in_body, const char *in_path, struct err *err)
{
	if (strcmp(in_body, in_path) != 0)
		return err_set(err, -EINVAL, "%s must be the same as the id in the request's path", field);
	return 0;
}

unsigned describe_find_drive(const struct vm_spec *spec, const char *id)
{
	unsigned index = 0;

	while (index < spec->disk_count && strcmp(spec->disks[index].id, id) != 0)
		index++;
	return index;
}

/* Firecracker's SDK has no field `socket`, so its users give the socket in path_on_host. */
static int take_host_path(struct vm_disk_spec *disk, const char *path, struct err *err)
{
	struct stat status;

	if (disk->socket[0] && strcmp(disk->socket, path) != 0)
		return err_set(err, -EINVAL, "socket and path_on_host differ; give only one");
	if (stat(path, &status) < 0)
		return err_set(err, -ENOENT,
			       "path_on_host %.200s: %s; give `socket` or path_on_host the path that `blkctl "
			       "attach VOLUME` prints",
			       path, strerror(errno));
	if (!S_ISSOCK(status.st_mode))
		return err_set(
			err, -ENOTSOCK,
			"path_on_host %.200s is not a socket, and blkvm's drives are vhost-user; make a "
			"volume with `blkctl import VOLUME IMAGE`, and give `socket` or path_on_host "
			"the path that `blkctl attach VOLUME` prints",
			path);
	return unix_set_path(disk->socket, path, err);
}

static int read_drive(struct vm_disk_spec *disk, const char *id, json_t *body, struct err *err)
{
	char cache_type[16] = "Writeback", io_engine[16] = "Sync", host_path[PATH_MAX] = "";
	const struct field fields[] = {
		{ FIELD_TEXT("drive_id", disk->id), .required = true },
		{ FIELD_TEXT("socket", disk->socket) },
		{ FIELD_TEXT("path_on_host", host_path) },
		{ FIELD_FLAG("is_root_device", &disk->is_root), .required = true },
		{ FIELD_FLAG("is_read_only", &disk->read_only) },
		{ FIELD_TEXT("partuuid", disk->partuuid) },
		{ FIELD_TEXT("cache_type", cache_type) },
		{ FIELD_TEXT("io_engine", io_engine) },
		{ FIELD_DISK_LIMITER },
		{ 0 },
	};
	int rc = fields_read(body, fields, err);

	if (rc == 0)
		rc = check_id("drive_id", disk->id, id, err);
	if (rc == 0 && host_path[0])
		rc = take_host_path(disk, host_path, err);
	if (rc < 0)
		return rc;
	if (!disk->socket[0])
		return err_set(err, -EINVAL, "the field socket is missing, and so is path_on_host");
	if (strcmp(io_engine, "Sync") != 0 && strcmp(io_engine, "Async") != 0)
		return err_set(err, -EINVAL, "io_engine must be Sync or Async");
	if (strcmp(cache_type, "Writeback") != 0 && strcmp(cache_type, "Unsafe") != 0)
		return err_set(err, -EINVAL, "cache_type must be Writeback or Unsafe");
	if (disk->partuuid[strspn(disk->partuuid, "0123456789abcdefABCDEF-")])
		return err_set(err, -EINVAL, "partuuid must be hexadecimal digits and dashes");
	if (strcmp(cache_type, "Unsafe") == 0)
		diag_warn("cache_type has no effect: the guest is always offered FLUSH");
	if (strcmp(io_engine, "Async") == 0)
		diag_warn("io_engine has no effect: the drive's back end does its I/O");
	return 0;
}

int describe_put_drive(struct vm_spec *spec, const char *id, json_t *body, struct err *err)
{
	struct vm_disk_spec disk = { 0 };
	unsigned index = describe_find_drive(spec, id);
	int rc = read_drive(&disk, id, body, err);

	if (rc < 0)
		return rc;
	if (index == VM_DISKS_MAX)
		return err_set(err, -ENOSPC, "a machine has at most %d drives", VM_DISKS_MAX);
	if (disk.is_root && index > 0 && spec->disks[0].is_root)
		return err_set(err, -EEXIST, "drive %s is the root device already", spec->disks[0].id);
	spec->disk_count = MAX(spec->disk_count, index + 1);
	/* The root drive goes first, so that the guest sees it as /dev/vda. */
	if (disk.is_root)
		memmove(&spec->disks[1], &spec->disks[0], index * sizeof(disk));
	spec->disks[disk.is_root ? 0 : index] = disk;
	return 0;
}

int describe_put_nic(struct vm_spec *spec, const char *id, json_t *body, struct err *err)
{
	struct vm_nic_spec nic = { 0 };
	char mac[MAC_TEXT_BYTES] = "0:0:0:0:0:0";
	const struct field fields[] = {
		{ FIELD_TEXT("iface_id", nic.id), .required = true },
		{ FIELD_TEXT("host_dev_name", nic.tap), .required = true },
		{ FIELD_TEXT("guest_mac", mac) },
		{ FIELD_LIMITER("rx_rate_limiter", LIMIT_THE_TAP) },
		{ FIELD_LIMITER("tx_rate_limiter", LIMIT_THE_TAP) },
		{ "allow_mmds_requests", .only = "false" },
		{ 0 },
	};
	unsigned index = 0;
	int rc = fields_read(body, fields, err);

	if (rc == 0)
		rc = check_id("iface_id", nic.id, id, err);
	if (rc < 0)
		return rc;
	if (!ether_aton_r(mac, (struct ether_addr *)nic.mac))
		return err_set(err, -EINVAL, "guest_mac must look like 06:00:ac:10:00:02");
	while (index < spec->nic_count && strcmp(spec->nics[index].id, id) != 0)
		index++;
	if (index == VM_NICS_MAX)
		return err_set(err, -ENOSPC, "a machine has at most %d network interfaces", VM_NICS_MAX);
	spec->nic_count = MAX(spec->nic_count, index + 1);
	spec->nics[index] = nic;
	return 0;
}

int describe_put_vsock(struct vm_spec *spec, const char *id, json_t *body, struct err *err)
{
	char path[UNIX_PATH_BYTES], unused_id[VM_ID_BYTES];
	uint64_t cid = 0;
	const struct field fields[] = {
		{ FIELD_NUMBER("guest_cid", &cid, VM_CID_MIN, UINT32_MAX - 1), .required = true },
		{ FIELD_TEXT("uds_path", path), .required = true },
		{ FIELD_TEXT("vsock_id", unused_id) },
		{ 0 },
	};
	int rc = fields_read(body, fields, err);

	(void)id;
	if (rc == 0)
		rc = unix_set_path(spec->vsock_path, path, err);
	if (rc == 0)
		spec->guest_cid = (uint32_t)cid;
	return rc;
}

int describe_put_balloon(struct vm_spec *spec, const char *id, json_t *body, struct err *err)
{
	struct balloon_spec balloon = { .free_page_reporting = true };
	uint64_t mib = 0;
	const struct field fields[] = {
		{ FIELD_NUMBER("amount_mib", &mib, 0, spec->memory_bytes / MIB), .required = true },
		{ FIELD_FLAG("deflate_on_oom", &balloon.deflate_on_oom), .required = true },
		{ FIELD_FLAG("free_page_reporting", &balloon.free_page_reporting) },
		{ "stats_polling_interval_s", .only = "0",
		  .warning = "the statistics have only the target and the actual size" },
		{ "free_page_hinting", .only = "false" },
		{ 0 },
	};
	int rc = fields_read(body, fields, err);

	(void)id;
	if (rc < 0)
		return rc;
	balloon.target_bytes = mib * MIB;
	spec->balloon = balloon;
	spec->has_balloon = true;
	return 0;
}

int describe_patch_balloon(struct vm_spec *spec, const char *id, json_t *body, struct err *err)
{
	uint64_t mib = 0;
	const struct field fields[] = {
		{ FIELD_NUMBER("amount_mib", &mib, 0, spec->memory_bytes / MIB), .required = true },
		{ 0 },
	};
	int rc = spec->has_balloon ? fields_read(body, fields, err)
				   : err_set(err, -ENODEV, "this machine has no balloon");

	(void)id;
	if (rc == 0)
		spec->balloon.target_bytes = mib * MIB;
	return rc;
}

/* Returns JSON null for an empty string, or for a path from the command line that is not UTF-8. */
static json_t *text_or_null(const char *text)
{
	json_t *string = text[0] ? json_string(text) : NULL;

	return string ? string : json_null();
}

static json_t *describe_drives(const struct vm_spec *spec)
{
	json_t *list = json_array();

	for (const struct vm_disk_spec *disk = spec->disks; disk < spec->disks + spec->disk_count; disk++)
		json_array_append_new(list,
				      json_pack("{s:s s:o s:o s:b s:b s:o s:s}", "drive_id", disk->id,
						"socket", text_or_null(disk->socket), "path_on_host",
						text_or_null(disk->socket), "is_read_only", disk->read_only,
						"is_root_device", disk->is_root, "partuuid",
						text_or_null(disk->partuuid), "cache_type", "Writeback"));
	return list;
}

static json_t *describe_nics(const struct vm_spec *spec)
{
	json_t *list = json_array();

	for (const struct vm_nic_spec *nic = spec->nics; nic < spec->nics + spec->nic_count; nic++) {
		const uint8_t *mac = nic->mac;
		char text[MAC_TEXT_BYTES] = "";

		if (!mem_is_zero(mac, ETH_ALEN))
			snprintf(text, sizeof(text), "%02x:%02x:%02x:%02x:%02x:%02x", mac[0], mac[1], mac[2],
				 mac[3], mac[4], mac[5]);
		json_array_append_new(list,
				      json_pack("{s:s s:o s:o}", "iface_id", nic->id, "host_dev_name",
						text_or_null(nic->tap), "guest_mac", text_or_null(text)));
	}
	return list;
}

json_t *describe_all(const struct vm_spec *spec)
{
	const struct balloon_spec *balloon = &spec->balloon;
	json_t *all = json_object();

	json_object_set_new(all, "machine-config",
			    json_pack("{s:i s:I s:b s:b s:s}", "vcpu_count", (int)spec->cpu_count,
				      "mem_size_mib", (json_int_t)(spec->memory_bytes / MIB), "smt", false,
				      "track_dirty_pages", false, "huge_pages", "None"));
	json_object_set_new(all, "boot-source",
			    json_pack("{s:o s:o s:o}", "kernel_image_path", text_or_null(spec->kernel),
				      "initrd_path", text_or_null(spec->initrd), "boot_args",
				      text_or_null(spec->cmdline)));
	json_object_set_new(all, "drives", describe_drives(spec));
	json_object_set_new(all, "network-interfaces", describe_nics(spec));
	json_object_set_new(all, "vsock",
			    json_pack("{s:I s:o}", "guest_cid", (json_int_t)spec->guest_cid, "uds_path",
				      text_or_null(spec->vsock_path)));
	json_object_set_new(all, "balloon",
			    !spec->has_balloon
				    ? json_null()
				    : json_pack("{s:I s:b s:b s:i}", "amount_mib",
						(json_int_t)(balloon->target_bytes / MIB), "deflate_on_oom",
						balloon->deflate_on_oom, "free_page_reporting",
						balloon->free_page_reporting, "stats_polling_interval_s", 0));
	return all;
}
