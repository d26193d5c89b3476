/* Disks are written and read through vhost-user, as a guest does it. */
#include "tests/dedup/disks.h"

#include <errno.h>
#include <sys/stat.h>

#include "tests/rig/front_end.h"
#include "tests/rig/prng.h"

const uint8_t *random_bytes(uint64_t seed, size_t len)
{
	uint8_t *data = rig_keep(mem_alloc(len));

	prng_fill(&(struct prng){ seed }, data, len);
	return data;
}

const char *file_of(const uint8_t *data, size_t len)
{
	const char *path = temp_path_of_test("image");

	temp_write(path, data, len);
	return path;
}

const char *key_file(char digit)
{
	char text[65] = "";
	const char *path = temp_file(memset(text, digit, sizeof(text) - 1));

	assert_return_code(chmod(path, 0600), errno);
	return path;
}

const char *folder_of_files(uint64_t bytes)
{
	const char *folder = temp_path_of_test("files");
	AUTO_FREE uint8_t *data = mem_alloc(MIB);
	struct prng prng = { 7 };

	assert_return_code(mkdir(folder, 0700), errno);
	for (int i = 0; i < 10; i++)
		assert_return_code(mkdir(rig_format("%s/%d", folder, i), 0700), errno);
	for (uint64_t done = 0, i = 0, len; done < bytes; done += len, i++) {
		len = 1 + prng_below(&prng, KIB << prng_below(&prng, 11));
		prng_fill(&prng, data, len);
		temp_write(rig_format("%s/%ju/file%ju", folder, (uintmax_t)i % 10, (uintmax_t)i), data, len);
	}
	return folder;
}

const char *ext4_image_of(const char *folder)
{
	const char *path = temp_path_of_test("ext4");

	RUN_OK("mke2fs", "-q", "-t", "ext4", "-b", "4096", "-d", folder, path, "256M");
	return path;
}

void disk_write(struct node *node, const char *volume, uint64_t offset, const uint8_t *data, size_t len)
{
	struct vhost_driver *driver = front_end_connect(node_attach(node, volume, NULL));

	assert_int_equal(vhost_driver_write(driver, offset, data, len, NULL), 0);
	vhost_driver_close(driver);
}

void disk_check(struct node *node, const char *ref, uint64_t offset, const uint8_t *data, size_t len)
{
	struct vhost_driver *driver = front_end_connect(node_attach(node, ref, LIST("--read-only")));
	AUTO_FREE uint8_t *found = mem_alloc(len);

	assert_int_equal(vhost_driver_read(driver, offset, found, len, NULL), 0);
	assert_true(memcmp(found, data, len) == 0);
	vhost_driver_close(driver);
}

uint64_t uploaded_bytes(struct node *node)
{
	return (uint64_t)json_integer_at(CTL_JSON(node, "status"), "store.uploaded_bytes");
}
