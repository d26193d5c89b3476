/*
 * Converts qcow2, vmdk and vhdx images to raw with qemu-img. Such an image can name other files on this
 * machine, whose contents would then end up in a guest's disk. An image that does so is refused before
 * qemu-img could open those files.
 */
#include "tools/blkctl/container.h"

#include <string.h>

#include "base/mem.h"
#include "client/client.h"
#include "client/sniff.h"
#include "tools/blkctl/cut.h"
#include "tools/blkctl/tool.h"

/* qemu-img reads the checked file as its standard input, so the file cannot be swapped after the check. */
#define CHECKED_FILE "/proc/self/fd/0"

#define SECTOR_BYTES 512

/* Offsets in the images' headers, and one of qcow2's feature bits. */
enum {
	QCOW2_VERSION_LOW_BYTE = 7,
	QCOW2_BACKING_OFFSET = 8,
	QCOW2_INCOMPATIBLE_LOW_BYTE = 79,
	QCOW2_EXTERNAL_DATA = 1 << 2,
	VMDK_CAPACITY = 12, /* 0 means that the embedded descriptor names the data's files */
};

static bool header_names_other_files(const char *format, const uint8_t *first_bytes)
{
	if (strcmp(format, "qcow2") == 0)
		return !mem_is_zero(first_bytes + QCOW2_BACKING_OFFSET, sizeof(uint64_t)) ||
		       (first_bytes[QCOW2_VERSION_LOW_BYTE] > 2 &&
			first_bytes[QCOW2_INCOMPATIBLE_LOW_BYTE] & QCOW2_EXTERNAL_DATA);
	if (strcmp(format, "vmdk") == 0)
		return memcmp(first_bytes, "KDMV", 4) != 0 ||
		       mem_is_zero(first_bytes + VMDK_CAPACITY, sizeof(uint64_t));
	return false;
}

static int refuse_other_files(struct err *err)
{
	return err_set(err, -EINVAL,
		       "it refers to a backing or data file, and those are never followed; if you trust it, "
		       "make it whole with `qemu-img convert`");
}

/* `qemu-img info` reports a backing file without opening it. */
static int check_info(int fd, const char *format, uint64_t size_bytes, struct err *err)
{
	AUTO_BUF struct buf output = { 0 };
	int rc = tool_run(ARGV("qemu-img", "info", "--output=json", "-f", format, CHECKED_FILE), "qemu-utils",
			  fd, &output, err);
	AUTO_JSON json_t *info = json_loadb((const char *)output.data, output.len, 0, NULL);

	if (rc < 0)
		return rc;
	if (!info)
		return err_set(err, -EINVAL, "cannot parse qemu-img's report on the image");
	if (reply_count(info, "virtual-size") > size_or_max(size_bytes))
		return refuse_larger_than(size_bytes, err);
	return *reply_text(info, "backing-filename") ? refuse_other_files(err) : 0;
}

/*
 * Refuses a damaged image. Leaked clusters also make `qemu-img check` fail, but they do no harm.
 */
static int check_undamaged(int fd, const char *format, struct err *err)
{
	AUTO_BUF struct buf output = { 0 };
	int rc = tool_run(ARGV("qemu-img", "check", "--output=json", "-f", format, CHECKED_FILE),
			  "qemu-utils", fd, &output, err);
	AUTO_JSON json_t *report = json_loadb((const char *)output.data, output.len, 0, NULL);

	if (rc < 0 && (!report || reply_count(report, "corruptions") || reply_count(report, "check-errors")))
		return err_set(err, -EINVAL, "it is damaged or cut short, says `qemu-img check`");
	return 0;
}

static bool is_container(const char *format)
{
	return strcmp(format, "qcow2") == 0 || strcmp(format, "vmdk") == 0 || strcmp(format, "vhdx") == 0;
}

int container_check_header(const char *format, const uint8_t *first_bytes, struct err *err)
{
	if (!is_container(format))
		return err_set(
			err, -EINVAL,
			"it looks like %s; unpack it first, or use --format raw to import the file as it is",
			format);
	if (strcmp(sniff_format(first_bytes, SNIFF_BYTES), format) != 0)
		return err_set(err, -EINVAL, "it is not a %s image", format);
	return header_names_other_files(format, first_bytes) ? refuse_other_files(err) : 0;
}

int container_convert(struct file_range file, const char *format, uint64_t size_bytes, const char *raw_path,
		      struct err *err)
{
	int rc = 0;

	if (strcmp(format, "qcow2") == 0)
		rc = qcow2_check_whole(file, err);
	else if (strcmp(format, "vmdk") == 0)
		rc = vmdk_check_whole(file, err);
	else if (file.len_bytes % SECTOR_BYTES) /* qemu-img checks a vhdx file's length, but rounds it up */
		rc = err_set(err, -EINVAL, "it is cut short within a sector");
	if (rc == 0)
		rc = check_info(file.fd, format, size_bytes, err);
	if (rc == 0)
		rc = check_undamaged(file.fd, format, err);
	if (rc < 0)
		return rc;
	return tool_run(ARGV("qemu-img", "convert", "-f", format, "-O", "raw", CHECKED_FILE, raw_path),
			"qemu-utils", file.fd, NULL, err);
}
