/*
 * Converts qcow2, vmdk and vhdx images to raw with qemu-img. Such an image can name other files on this
 * machine, whose contents would then end up in a guest's disk. An image that does so is refused before
 * qemu-img could open those files.
 */
#include <string.h>

#include "base/mem.h"
#include "client/client.h"
#include "tools/blkctl/source.h"

/* qemu-img reads the checked file as its standard input, so the file cannot be swapped after the check. */
#define CHECKED_FILE "/proc/self/fd/0"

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
static int check_no_backing(const struct source *source, const char *format, struct err *err)
{
	AUTO_BUF struct buf output = { 0 };
	int rc = tool_run(ARGV("qemu-img", "info", "--output=json", "-f", format, CHECKED_FILE), "qemu-utils",
			  source->fd, &output, err);
	AUTO_JSON json_t *info = json_loadb((const char *)output.data, output.len, 0, NULL);

	if (rc < 0)
		return rc;
	if (!info)
		return err_set(err, -EINVAL, "cannot parse qemu-img's report on the image");
	return *reply_text(info, "backing-filename") ? refuse_other_files(err) : 0;
}

/*
 * Refuses a damaged or truncated image, whose missing clusters would be converted to zeroes. Leaked clusters
 * also make `qemu-img check` fail, but they do no harm.
 */
static int check_whole(const struct source *source, const char *format, struct err *err)
{
	AUTO_BUF struct buf output = { 0 };
	int rc = tool_run(ARGV("qemu-img", "check", "--output=json", "-f", format, CHECKED_FILE),
			  "qemu-utils", source->fd, &output, err);
	AUTO_JSON json_t *report = json_loadb((const char *)output.data, output.len, 0, NULL);

	if (rc < 0 && (!report || reply_count(report, "corruptions") || reply_count(report, "check-errors")))
		return err_set(err, -EINVAL, "it is damaged or cut short, says `qemu-img check`");
	return 0;
}

int convert_container(const struct source *source, const char *format, const char *raw_path, struct err *err)
{
	static const char *const known[] = { "qcow2", "vmdk", "vhdx" };
	bool is_known = false;
	int rc;

	for (size_t i = 0; i < ARRAY_LEN(known); i++)
		is_known |= strcmp(format, known[i]) == 0;
	if (!is_known)
		return err_set(
			err, -EINVAL,
			"it looks like %s; unpack it first, or use --format raw to import the file as it is",
			format);
	if (strcmp(sniff_format(source->first_bytes, sizeof(source->first_bytes)), format) != 0)
		return err_set(err, -EINVAL, "it is not a %s image", format);
	if (header_names_other_files(format, source->first_bytes))
		return refuse_other_files(err);
	rc = check_no_backing(source, format, err);
	if (rc == 0)
		rc = check_whole(source, format, err);
	if (rc < 0)
		return rc;
	return tool_run(ARGV("qemu-img", "convert", "-f", format, "-O", "raw", CHECKED_FILE, raw_path),
			"qemu-utils", source->fd, NULL, err);
}
