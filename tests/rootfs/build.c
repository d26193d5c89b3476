/* Drives tools/blkctl/rootfs within the test's own process. */
#include "tests/rootfs/build.h"

#include "tests/rig/rig.h"
#include "tests/rig/temp.h"
#include "tools/blkctl/teardown.h"

ssize_t read_from_memory(void *arg, void *out, size_t len, struct err *err)
{
	struct reader *in = arg;

	(void)err;
	len = MIN(len, in->left);
	if (len)
		read_bytes(in, out, len);
	return (ssize_t)len;
}

struct rootfs *build_begin(uint64_t size_bytes)
{
	static bool is_registered;
	struct rootfs *rootfs;
	struct err err;

	if (!is_registered)
		is_registered = atexit(teardown_finish) == 0;
	if (rootfs_new(size_bytes, &rootfs, &err) < 0)
		rig_fail("%s", err.text);
	return rootfs;
}

int build_try(const struct build *build, const char *raw_path, struct err *err)
{
	struct rootfs *rootfs = build_begin(build->size_bytes);
	int rc = build->folder ? rootfs_add_folder(rootfs, build->folder, err) : 0;

	for (size_t i = 0; build->tars && i < MAX(build->tar_count, 1) && rc == 0; i++) {
		struct reader in = reader_of(build->tars[i].data, build->tars[i].len);

		rc = rootfs_add_tar(rootfs, &(struct tar_stream){ read_from_memory, &in, build->as_layers },
				    err);
	}
	if (rc == 0)
		rc = rootfs_write(rootfs, build->config, raw_path, err);
	rootfs_free(rootfs);
	return rc;
}

const char *build_image(const struct build *build)
{
	const char *raw_path = temp_path_of_test("raw");
	struct err err;

	if (build_try(build, raw_path, &err) < 0)
		rig_fail("%s", err.text);
	return raw_path;
}

const char *build_refusal(const struct build *build)
{
	struct err err;

	if (build_try(build, temp_path_of_test("raw"), &err) == 0)
		rig_fail("the input was accepted");
	return rig_format("%s", err.text);
}
